import type { Clock } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import { BudgetAccount } from '../../budget/model/account.ts';
import type { BudgetRecord } from '../../budget/model/record.ts';
import { Lease } from '../../budget/pool/lease.ts';
import type { BudgetArbiter } from '../../protocol/budget-arbiter.ts';
import type { HolderRequest } from '../../protocol/budget-pool.ts';
import type { BudgetRegistry } from '../budgets/budget-registry.ts';

const REQUEST_TIMEOUT_MS = 3000;

export interface CloseLeaseOptions {
  identityId: string;
  name: string;
  record: BudgetRecord;
  budgets: BudgetRegistry;
  arbiter: BudgetArbiter;
  clock: Clock;
  storeRecord(record: BudgetRecord): Promise<void>;
}

/**
 * Runs the restart and the departure of a terminated identity in one budget: restores its account, completes its
 * pending exchange, and returns its units to the pool. Resolves to false if `record` is a stale copy.
 */
export async function closeLease({
  identityId,
  name,
  record,
  budgets,
  arbiter,
  clock,
  storeRecord,
}: CloseLeaseOptions): Promise<boolean> {
  const { page } = record;
  budgets.mergeState(name, { page, pool: record.pool }, false);
  const account = new BudgetAccount(identityId, page, record.lease.generation, clock, budgets.arbiterClock);
  account.restoreRecord(record, []);
  const lease = new Lease(account, record.pool, record);
  const localAccount = budgets.findScheduler(name)?.account;
  if (localAccount?.page.genesis === page.genesis && localAccount.generation.id === account.generation.id)
    account.detectStaleCopy(localAccount.ledger.rows.get(identityId)?.listCounterEntries() ?? []);

  const storeAccount = (): Promise<void> =>
    storeRecord(lease.createRecord(account.createRecord(account.usedUnits, undefined).record));
  const sendRequest = async (holder: HolderRequest | null): Promise<void> => {
    const header = {
      name,
      genesis: page.genesis,
      recoveredId: identityId,
      knownRevision: page.revision,
      knownVersion: 0,
    };
    const laneReports = holder ? lease.listLaneReports(holder) : [];
    const result = await arbiter.syncBudget(
      { ...header, specId: null, terms: null, holder, laneReports },
      REQUEST_TIMEOUT_MS,
    );
    lease.mergePool(result.pool ?? lease.pool);
    if (holder && !account.isStaleCopy) lease.applyReply(result.holder);
  };
  try {
    // The first reply shows whether the arbiter knows a later state of the identity.
    await sendRequest(null);
    while (!account.isStaleCopy && (lease.isHolder || lease.exchange)) {
      if (!lease.exchange) {
        account.acceptTransfers();
        account.confirmElapsedTime();
        account.renewDueCharges();
        lease.beginExchange({ returnedUnits: account.row.heldUnits, isFinal: true });
      }
      await storeAccount();
      await sendRequest(lease.createRequest());
    }
  } catch (error) {
    // The budget was deleted or created again, so its units no longer exist.
    if (error instanceof HeddleError && error.code === 'unknown-budget') return true;
    throw error;
  }
  await storeAccount();
  return !account.isStaleCopy;
}
