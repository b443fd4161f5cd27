import type { RequestOutcome } from '../../protocol/arbiter-replies.ts';
import type { ArbiterRequest, OperationRequest } from '../../protocol/arbiter-requests.ts';
import { LEASE_RENEWAL_INTERVAL_MS, ROOM_LENGTH_MAX } from '../../protocol/limits.ts';
import { editLock, ensureLockPage } from './apply-claims.ts';
import { evictMember, syncBudget } from './budget-leases.ts';
import { changeBudget, deleteBudget, listBudgets, openBudget, restoreBudget } from './budgets.ts';
import { endKeyLeases, syncKeys } from './keys.ts';
import { closeLease, syncLease } from './leases.ts';
import { applyMeterBatch } from './meters.ts';
import type { RoomTransaction } from './transaction.ts';

/** Applies `request` to the pages. Returns `'status'` if the reply is the member's status after the commit. */
export function applyRequest(
  transaction: RoomTransaction,
  memberId: string,
  request: ArbiterRequest,
): RequestOutcome | 'status' | undefined {
  switch (request.op) {
    case 'sync':
      return syncLease(transaction, memberId, request) ? 'status' : { waitMs: LEASE_RENEWAL_INTERVAL_MS };
    case 'meter':
      return applyMeterBatch(transaction, memberId, request);
    case 'push':
      return pushLockValue(transaction, memberId, request);
    case 'restore-lock': {
      const { name, grant, value } = request;
      if (ensureLockPage(transaction, name)) editLock(transaction, name, { type: 'restore', grant, value });
      return { result: null };
    }
    case 'dead':
      closeLease(transaction, request.peer, request.peerEpoch);
      endKeyLeases(transaction, request.peer, request.peerEpoch);
      return { result: null };
    case 'list-budgets':
      return listBudgets(transaction, request);
    case 'open-budget':
      return openBudget(transaction, request);
    case 'restore-budget':
      return restoreBudget(transaction, request);
    case 'change-budget':
      return changeBudget(transaction, memberId, request);
    case 'delete-budget':
      return deleteBudget(transaction, request);
    case 'sync-budget':
      return syncBudget(transaction, memberId, request);
    case 'sync-keys':
      return syncKeys(transaction, memberId, request);
    case 'evict':
      return evictMember(transaction, request);
  }
}

function pushLockValue(
  transaction: RoomTransaction,
  memberId: string,
  { name, grant, order, value }: OperationRequest<'push'>,
): RequestOutcome<'push'> {
  if (
    transaction.pages.isOversized &&
    value.length > (transaction.pages.lock.get(name)?.value?.length ?? 0)
  ) {
    return {
      fault: {
        code: 'limit-exceeded',
        message: `The value of lock "${name}" cannot grow, because the room's pages exceed ${ROOM_LENGTH_MAX} characters; push shorter values.`,
      },
    };
  }
  const refusal = editLock(transaction, name, { type: 'push', member: memberId, grant, order, value });
  // A stale push is a duplicate, or was superseded by a later push of the same grant. Both count as success.
  if (refusal === undefined || refusal === 'stale-push') return { result: null };
  const message = `The push to lock "${name}" under grant ${grant} was rejected (${refusal}); acquire the lock again.`;
  return { fault: { code: 'lease-lost', message } };
}
