import * as v from 'valibot';
import { UintSchema } from '../../base/schema.ts';
import { countSlots, mergeRanges, splitRanges } from '../../protocol/slot-ranges.ts';
import { type ClaimRef, claimRefEntries, isSameClaim } from './claim-ref.ts';

const SlotRangesSchema = v.array(v.tuple([UintSchema, UintSchema]));

export const SlotsPageSchema = v.object({
  count: UintSchema,
  free: SlotRangesSchema,
  /**
   * `leaving` holds the revoked slots, and `round` the latest revocation round. The owner may still use them
   * until it acknowledges that round, so until then they are assigned to no member, including the owner.
   */
  shares: v.array(
    v.object({ ...claimRefEntries, owned: SlotRangesSchema, leaving: SlotRangesSchema, round: UintSchema }),
  ),
});
export type SlotsPage = v.InferOutput<typeof SlotsPageSchema>;
type SlotAssignment = SlotsPage['shares'][number];

export type SlotsEdit =
  | { type: 'join' | 'quit'; by: ClaimRef }
  | { type: 'yield'; by: ClaimRef; round: number }
  /** `round` must differ from all previous rounds. */
  | { type: 'balance'; round: number };

export type SlotsRefusal = 'already-sharing' | 'not-sharing' | 'stale-round' | 'balanced';

export function createSlotsPage(count: number): SlotsPage {
  return { count, free: [[0, count]], shares: [] };
}

/** The save hook. Returns the next page, or the reason for rejecting `edit`. */
export function saveSlots(page: SlotsPage, edit: SlotsEdit): SlotsPage | SlotsRefusal {
  if (edit.type === 'balance') return balanceSlots(page, edit.round);
  const { shares, free } = page;
  const index = shares.findIndex((other) => isSameClaim(other, edit.by));
  const share = shares[index];
  if (edit.type === 'join') {
    if (share) return 'already-sharing';
    return { ...page, shares: [...shares, { ...edit.by, owned: [], leaving: [], round: 0 }] };
  }
  if (!share) return 'not-sharing';
  if (edit.type !== 'yield') {
    const releasedRanges = [...share.owned, ...share.leaving];
    return { ...page, free: mergeRanges(free, releasedRanges), shares: shares.toSpliced(index, 1) };
  }
  if (share.leaving.length === 0 || edit.round !== share.round) return 'stale-round';
  return {
    ...page,
    free: mergeRanges(free, share.leaving),
    shares: shares.with(index, { ...share, leaving: [] }),
  };
}

/** Assigns the remainder to the members that already own the most slots, which minimizes reassignments. */
function balanceSlots(page: SlotsPage, round: number): SlotsPage | SlotsRefusal {
  const baseSlotCount = Math.floor(page.count / page.shares.length);
  const remainder = page.count % page.shares.length;
  const sharesBySize = page.shares
    .map((share) => ({ share, size: countSlots(share.owned) }))
    .sort((a, b) => b.size - a.size);
  const updatedShares = new Map<SlotAssignment, SlotAssignment>();
  let { free } = page;
  for (const [rank, { share, size }] of sharesBySize.entries()) {
    const targetSlotCount = baseSlotCount + (rank < remainder ? 1 : 0);
    if (size > targetSlotCount) {
      const [ownedRanges, surplusRanges] = splitRanges(share.owned, targetSlotCount);
      updatedShares.set(share, {
        ...share,
        owned: ownedRanges,
        leaving: mergeRanges(share.leaving, surplusRanges),
        round,
      });
    } else if (size < targetSlotCount && free.length > 0) {
      const [assignedRanges, remainingRanges] = splitRanges(free, targetSlotCount - size);
      updatedShares.set(share, { ...share, owned: mergeRanges(share.owned, assignedRanges) });
      free = remainingRanges;
    }
  }
  if (updatedShares.size === 0) return 'balanced';
  return { ...page, free, shares: page.shares.map((share) => updatedShares.get(share) ?? share) };
}
