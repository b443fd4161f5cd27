import { getLastAdditionAtMs } from '../pages/meter-page.ts';
import type { PageTable, RoomPages } from './pages.ts';
import type { StoreEra } from './store.ts';
import { CLOCK_STEP_MIN_MS, type StoreClock } from './store-clock.ts';
import type { RoomTransaction } from './transaction.ts';

type RoomTime = Pick<RoomTransaction, 'nowMs' | 'clockOffsetMs' | 'remainingGraceMs' | 'expiryAllowedAtMs'>;

/**
 * Computes room time, the time base of all timestamps in a room's pages: the store time plus an offset that
 * cancels the steps of the store clock. The offset is stored in the register, so it survives a restart, and
 * the compare-and-set makes several arbiters compensate a step once.
 */
export class RoomClock {
  /** The stored offset, and the part of `storeClock.totalStepMs` that it already compensates. */
  private baseline: { offsetMs: number; totalStepMs: number } | undefined;
  /** The value that `baseline` takes if the transaction of the latest `readTime` commits. */
  private nextBaseline: RoomClock['baseline'];
  private readonly storeClock: StoreClock;

  constructor(storeClock: StoreClock) {
    this.storeClock = storeClock;
  }

  /** `isReloaded`: no transaction has committed on `pages` since they were loaded from the store. */
  readTime(pages: RoomPages, era: StoreEra, isReloaded: boolean): RoomTime {
    const { storeClock } = this;
    const storeMs = storeClock.pollTime();
    const { totalStepMs } = storeClock;
    const storedOffsetMs = getStoredOffsetMs(pages);
    if (!this.baseline) {
      // The stored offset does not include the steps that were detected after the room's last write.
      const latestMs = getLatestTimestampMs(pages);
      const uncompensatedMs = Number.isFinite(latestMs)
        ? storeClock.sumStepsAfter(latestMs - storedOffsetMs)
        : 0;
      this.baseline = { offsetMs: storedOffsetMs, totalStepMs: totalStepMs - uncompensatedMs };
    } else if (this.baseline.offsetMs !== storedOffsetMs) {
      // Another arbiter compensated first. Its offset replaces ours, which may advance room time.
      this.baseline = { offsetMs: storedOffsetMs, totalStepMs };
      storeClock.suspendExpiry();
    }
    let clockOffsetMs = storedOffsetMs - (totalStepMs - this.baseline.totalStepMs);
    if (isReloaded || clockOffsetMs !== storedOffsetMs) {
      // A future timestamp reveals a backward step that no arbiter observed. Resume from that timestamp.
      const lagMs = getLatestTimestampMs(pages) - (storeMs + clockOffsetMs);
      if (lagMs > CLOCK_STEP_MIN_MS) clockOffsetMs += Math.ceil(lagMs);
    }
    this.nextBaseline = { offsetMs: clockOffsetMs, totalStepMs };
    const nowMs = storeMs + clockOffsetMs;
    const remainingGraceMs = storeClock.getRemainingGraceMs(era);
    const expiryAllowedAtMs = nowMs + storeClock.getRemainingSuspensionMs();
    return { nowMs, clockOffsetMs, remainingGraceMs, expiryAllowedAtMs };
  }

  /** Records that the transaction of the latest `readTime` has committed. */
  handleCommit(): void {
    this.baseline = this.nextBaseline;
    this.storeClock.handleCommit();
  }
}

export function getStoredOffsetMs(pages: RoomPages): number {
  return pages.register.get('')?.clock?.offsetMs ?? 0;
}

/** The latest timestamp of a past event in any page, or -Infinity if there is none. */
function getLatestTimestampMs({
  register,
  pool,
  lease,
  receipt,
  lock,
  election,
  meter,
  keyLease,
}: RoomPages): number {
  let latestMs = register.get('')?.clock?.adjustedAtMs ?? Number.NEGATIVE_INFINITY;
  const scanTable = <Page>(table: PageTable<Page>, getTimestampMs: (page: Page) => number): void => {
    for (const page of table.pagesByName.values()) latestMs = Math.max(latestMs, getTimestampMs(page));
  };
  scanTable(lease, (page) => page.heardAtMs);
  scanTable(pool, (page) => (page.pool.eraId === register.get('')?.era ? page.pool.updatedAtMs : latestMs));
  scanTable(keyLease, (page) => page.renewedAtMs);
  scanTable(receipt, (page) => page.atMs);
  scanTable(lock, (page) => Math.max(page.holder?.grantedAtMs ?? page.freeAtMs, page.freeAtMs));
  scanTable(election, (page) => page.changedAtMs);
  scanTable(meter, getLastAdditionAtMs);
  return latestMs;
}
