import { PageTable } from '../arbiter/service/pages.ts';
import { Allocator } from '../budget/allocation/allocator.ts';
import type { BudgetScheduler } from '../budget/budget-scheduler.ts';
import { BudgetAccount } from '../budget/model/account.ts';
import { Lease } from '../budget/pool/lease.ts';
import { LeaseClient } from '../budget/pool/lease-client.ts';
import { Member } from '../member/member.ts';
import type { ArbiterReply, RequestResult } from '../protocol/arbiter-replies.ts';
import { type BudgetPool, getReleaseTimeMs, listOpenHolders } from '../protocol/budget-pool.ts';
import { createTimestamp } from '../protocol/timestamp.ts';
import { patchGetter, patchMethod } from './patch.ts';
import { Simulation } from './simulation.ts';

/** Makes the arbiter apply `editPool` to each pool that it writes. */
function patchPoolWrites(editPool: (pool: BudgetPool) => void): () => void {
  return patchMethod(
    PageTable.prototype,
    'set',
    (setPage) =>
      function (this: PageTable<unknown>, name, page) {
        if (this.kind === 'pool' && page) editPool(page.pool);
        setPage.call(this, name, page);
      },
  );
}

/** Makes every member call `handleEvent` for each of its budgets at a peer event of `eventType`. */
function patchPeerEvent(
  eventType: 'PeerJoined' | 'PeerUnresponsive',
  handleEvent: (scheduler: BudgetScheduler, peerId: string) => void,
): () => void {
  return patchMethod(
    Member.prototype,
    'start',
    (start) =>
      function (this: Member, ...args) {
        start.apply(this, args);
        this.multiplexer.peerEvents.on(({ type, peer }) => {
          if (type === eventType)
            for (const scheduler of this.budgets.listSchedulers()) handleEvent(scheduler, peer);
        });
      },
  );
}

function combineUndoCallbacks(undoCallbacks: (() => void)[]): () => void {
  return () => {
    for (const undoPatch of undoCallbacks) undoPatch();
  };
}

/** A member that has fixed the balance in its report sends no more transfers, but still accepts them. */
function acceptTransfersAfterFencing(): () => void {
  let isAllocating = false;
  return combineUndoCallbacks([
    patchGetter(
      Lease.prototype,
      'canTransfer',
      ({ exchange }, canTransfer) => canTransfer || (exchange?.kind === 'report' && !isAllocating),
    ),
    patchMethod(
      Allocator.prototype,
      'allocateUnits',
      (allocateUnits) =>
        function (this: Allocator, ...args) {
          isAllocating = true;
          try {
            return allocateUnits.apply(this, args);
          } finally {
            isAllocating = false;
          }
        },
    ),
  ]);
}

/** The arbiter renews a lease on a superseded generation, so its holder has no reason to report. */
function renewSupersededLeases(): () => void {
  const renewedIds = new Set<string>();
  return combineUndoCallbacks([
    patchGetter(Lease.prototype, 'isSuperseded', (lease, isSuperseded) => isSuperseded && !lease.isHolder),
    patchPoolWrites((pool) => {
      for (const holder of pool.holders)
        if (renewedIds.delete(holder.id)) holder.renewedAtMs = pool.updatedAtMs;
    }),
    patchMethod(
      Simulation.prototype,
      'observeReply',
      (observeReply) =>
        function (this: Simulation, tab, reply: ArbiterReply) {
          const { holder } = (reply.result ?? {}) as Partial<RequestResult<'sync-budget'>>;
          if (holder?.isRenewed === false) {
            holder.isRenewed = true;
            renewedIds.add(tab.id);
          }
          observeReply.call(this, tab, reply);
        },
    ),
  ]);
}

/** Bugs in the rules for leases and generations. Each function patches production code, and returns an undo function. */
export const LEASE_BUGS: Record<string, () => () => void> = {
  'accept-transfer-after-fencing': acceptTransfersAfterFencing,
  'release-at-expiry': () =>
    patchPoolWrites((pool) => {
      for (const generation of pool.generations.slice(0, -1)) {
        const windowMs = generation.renewAfterMs ?? 0;
        if (pool.updatedAtMs < getReleaseTimeMs(pool, generation) - windowMs) continue;
        for (const holder of listOpenHolders(pool, generation)) {
          holder.renewedAtMs -= windowMs;
          holder.previousLeaseEndMs = 0;
        }
      }
    }),
  'keep-revoked-units': () =>
    patchMethod(
      BudgetAccount.prototype,
      'startGeneration',
      (startGeneration) =>
        function (this: BudgetAccount, generation) {
          startGeneration.call(this, generation, true);
        },
    ),
  'count-lease-from-reply': () =>
    patchMethod(
      LeaseClient.prototype as unknown as { handleReply(...args: unknown[]): void },
      'handleReply',
      (handleReply) =>
        function (this: { clock: Parameters<typeof createTimestamp>[0] }, result, request) {
          handleReply.call(this, result, request, createTimestamp(this.clock));
        },
    ),
  'renew-superseded-lease': renewSupersededLeases,
  'transfer-outside-generation': () =>
    patchPeerEvent('PeerJoined', ({ account, pool }, peerId) => {
      if (pool.lease.canTransfer && account.freeUnits > 0 && !account.ledger.rows.has(peerId))
        account.node.transferUnits(peerId, account.freeUnits);
    }),
  'reclaim-on-silence': () =>
    patchPeerEvent('PeerUnresponsive', ({ account }, peerId) => {
      const { heldUnits = 0 } = account.ledger.rows.get(peerId) ?? {};
      if (heldUnits > 0) account.acceptPoolUnits(heldUnits);
    }),
};
