import * as v from 'valibot';
import { FiniteNumberSchema, UintSchema } from '../../base/schema.ts';
import { PredecessorSchema } from '../../protocol/arbiter-replies.ts';
import { ACQUISITION_WINDOW_MS, PETITIONS_MAX } from '../../protocol/limits.ts';
import { type ClaimRef, claimRefEntries, isSameClaim } from './claim-ref.ts';

export const LockPageSchema = v.object({
  revision: UintSchema,
  grant: UintSchema,
  holder: v.nullable(
    v.object({
      ...claimRefEntries,
      grantedAtMs: FiniteNumberSchema,
      expiresAtMs: FiniteNumberSchema,
      maxHoldMs: UintSchema,
      pushes: UintSchema,
    }),
  ),
  /** Sorted by `ticket`, the time at which the arbiter first received the petition. */
  queue: v.array(v.object({ ...claimRefEntries, ticket: FiniteNumberSchema, maxHoldMs: UintSchema })),
  /** The time of the last release, or of the last change to the head of `queue`. */
  freeAtMs: FiniteNumberSchema,
  value: v.nullable(v.string()),
  /** The last grant that completed a push. */
  badge: UintSchema,
  predecessor: PredecessorSchema,
});
export type LockPage = v.InferOutput<typeof LockPageSchema>;

export type LockEdit =
  /** A petition that was lost with a lease or a store recovers its queue index from its previous `ticket`. */
  | { type: 'petition'; by: ClaimRef; maxHoldMs: number; ticket: number | null }
  | { type: 'withdraw'; by: ClaimRef }
  /** The new grant exceeds `floor`. No acquisition window starts before `openAtMs`. */
  | { type: 'acquire'; by: ClaimRef; leaseEndsAtMs: number; floor: number; openAtMs: number }
  | { type: 'heartbeat'; by: ClaimRef; leaseEndsAtMs: number }
  /** `order` is the sequence number within the grant. Without `value`, the push only updates `badge`. */
  | { type: 'push'; member: string; grant: number; order: number; value?: string }
  | { type: 'release'; by: ClaimRef }
  /** The holder's lease ended, or it aborted the hold. `unused`: its routine never started. */
  | { type: 'forfeit'; by: ClaimRef; unused: boolean }
  | { type: 'expire' }
  /** Restores the last grant and value known to a member, after the store lost its data. */
  | { type: 'restore'; grant: number; value: string };

export type LockRefusal =
  | 'stale-revision'
  | 'already-queued'
  | 'queue-full'
  | 'not-queued'
  | 'held'
  | 'out-of-order'
  | 'not-holder'
  | 'hold-limit'
  | 'stale-grant'
  | 'stale-push'
  | 'not-pushed'
  | 'not-expired';

export function createLockPage(grant: number, nowMs: number): LockPage {
  return {
    revision: 0,
    grant,
    holder: null,
    queue: [],
    freeAtMs: nowMs,
    value: null,
    badge: 0,
    predecessor: 'none',
  };
}

/**
 * The petitions that may acquire a free lock at `nowMs`: the head of the queue, plus one more member per
 * elapsed acquisition window.
 */
export function getEligiblePetitions(page: LockPage, nowMs: number, openAtMs: number): LockPage['queue'] {
  if (page.holder) return [];
  const elapsedWindowCount = Math.max(0, nowMs - Math.max(page.freeAtMs, openAtMs)) / ACQUISITION_WINDOW_MS;
  const eligiblePetitions: LockPage['queue'] = [];
  for (const petition of page.queue) {
    if (eligiblePetitions.length > elapsedWindowCount) break;
    if (!eligiblePetitions.some(({ member }) => member === petition.member)) eligiblePetitions.push(petition);
  }
  return eligiblePetitions;
}

/** The save hook. Returns the next revision of `page`, or the reason for rejecting `edit`. */
export function saveLock(
  page: LockPage,
  edit: LockEdit & { base: number },
  nowMs: number,
): LockPage | LockRefusal {
  if (edit.base !== page.revision) return 'stale-revision';
  const change = computeChange(page, edit, nowMs);
  return typeof change === 'string' ? change : { ...page, ...change, revision: page.revision + 1 };
}

function computeChange(page: LockPage, edit: LockEdit, nowMs: number): Partial<LockPage> | LockRefusal {
  const { holder, queue } = page;
  const releasedFields = { holder: null, freeAtMs: nowMs };
  switch (edit.type) {
    case 'petition': {
      const { by, maxHoldMs } = edit;
      const ticket = edit.ticket ?? Math.max(nowMs, (queue.at(-1)?.ticket ?? 0) + 1);
      const existingPetition = queue.find((other) => isSameClaim(other, by));
      if (isSameClaim(holder, by) || (existingPetition && existingPetition.ticket <= ticket))
        return 'already-queued';
      const otherPetitions = queue.filter((other) => other !== existingPetition);
      if (otherPetitions.length >= PETITIONS_MAX) return 'queue-full';
      const index = otherPetitions.findLastIndex((other) => other.ticket <= ticket) + 1;
      return {
        queue: otherPetitions.toSpliced(index, 0, { member: by.member, claim: by.claim, ticket, maxHoldMs }),
        freeAtMs: index === 0 ? nowMs : page.freeAtMs,
      };
    }
    case 'withdraw': {
      const index = queue.findIndex((other) => isSameClaim(other, edit.by));
      if (index < 0) return 'not-queued';
      return { queue: queue.toSpliced(index, 1), freeAtMs: index === 0 ? nowMs : page.freeAtMs };
    }
    case 'acquire': {
      if (holder) return 'held';
      const petition = queue.find((other) => isSameClaim(other, edit.by));
      if (!petition) return 'not-queued';
      if (!getEligiblePetitions(page, nowMs, edit.openAtMs).includes(petition)) return 'out-of-order';
      const { member, claim, maxHoldMs } = petition;
      const expiresAtMs = Math.min(edit.leaseEndsAtMs, nowMs + maxHoldMs);
      return {
        holder: { member, claim, grantedAtMs: nowMs, expiresAtMs, maxHoldMs, pushes: 0 },
        grant: Math.max(page.grant, edit.floor) + 1,
        queue: queue.filter((other) => other !== petition),
      };
    }
    case 'heartbeat': {
      if (!holder || !isSameClaim(holder, edit.by)) return 'not-holder';
      const holdDeadlineMs = holder.grantedAtMs + holder.maxHoldMs;
      if (holder.expiresAtMs >= holdDeadlineMs) return 'hold-limit';
      return { holder: { ...holder, expiresAtMs: Math.min(edit.leaseEndsAtMs, holdDeadlineMs) } };
    }
    case 'push':
      if (edit.grant !== page.grant) return 'stale-grant';
      if (holder?.member !== edit.member) return 'not-holder';
      if (edit.order <= holder.pushes) return 'stale-push';
      return {
        holder: { ...holder, pushes: edit.order },
        value: edit.value ?? page.value,
        badge: page.grant,
      };
    case 'release':
      if (!isSameClaim(holder, edit.by)) return 'not-holder';
      return page.badge === page.grant ? { ...releasedFields, predecessor: 'finished' } : 'not-pushed';
    case 'forfeit':
      if (!isSameClaim(holder, edit.by)) return 'not-holder';
      return edit.unused ? releasedFields : { ...releasedFields, predecessor: 'expired' };
    case 'expire':
      return holder && nowMs >= holder.expiresAtMs
        ? { ...releasedFields, predecessor: 'expired' }
        : 'not-expired';
    case 'restore':
      if (holder) return 'held';
      if (edit.grant <= page.grant) return 'stale-grant';
      return { grant: edit.grant, value: edit.value, predecessor: 'expired' };
  }
}
