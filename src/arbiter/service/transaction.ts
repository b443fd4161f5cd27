import type { Random } from '../../base/random.ts';
import type { Register, RoomPages } from './pages.ts';

/** The state of a room at one instant, from which the arbiter computes the next revision. */
export interface RoomTransaction {
  pages: RoomPages;
  eraId: string;
  /** The room time at which the era started. */
  eraSinceMs: number;
  /** The revision that the room has once this transaction commits. */
  revision: number;
  /** Room time (see `RoomClock`), the time base of all timestamps in `pages`. */
  nowMs: number;
  /** Room time minus store time. Timestamps in replies are in store time. */
  clockOffsetMs: number;
  /** The remainder of the era's grace period, during which nothing is granted or created. */
  remainingGraceMs: number;
  /**
   * No lease, hold or acquisition window expires before `expiryAllowedAtMs`. Members may have been unable to
   * renew, because the arbiter has just started, recovered from a store error or detected a forward clock
   * step.
   */
  expiryAllowedAtMs: number;
  random: Random;
}

/** Upper bound on the number of grants that a lock can issue between two statuses to one member. */
const UNREPORTED_GRANTS_MAX = 1e9;
/** Caps a floor derived from the clock (reached in the year 2112), so that grants stay valid in requests. */
const CLOCK_FLOOR_MAX = 2 ** 52;

export function getRegister({ pages, eraId }: RoomTransaction): Register {
  return pages.register.get('') ?? { era: eraId, raised: false, floor: 0, retired: 0, budgetChanges: 0 };
}

export function updateRegister(transaction: RoomTransaction, change: Partial<Register>): void {
  transaction.pages.register.set('', { ...getRegister(transaction), ...change });
}

export function getStoreTimeMs({ nowMs, clockOffsetMs }: RoomTransaction): number {
  return nowMs - clockOffsetMs;
}

/**
 * Raises the floor above the grants of an earlier era, which reached at least `highestGrant`. Members that
 * have since left may have received higher grants, so the floor becomes the store time in microseconds,
 * which increases faster than any grant counter. If that is not above the known grants (the clock stepped
 * back), the floor becomes the highest known grant plus `UNREPORTED_GRANTS_MAX`.
 */
export function raiseFloor(transaction: RoomTransaction, highestGrant: number): void {
  const { era, raised, floor } = getRegister(transaction);
  if (era === transaction.eraId && raised && highestGrant <= floor) return;
  const highestKnownGrant = Math.max(highestGrant, floor);
  const clockFloor = Math.min(Math.ceil(getStoreTimeMs(transaction)) * 1000, CLOCK_FLOOR_MAX);
  const nextFloor = clockFloor > highestKnownGrant ? clockFloor : highestKnownGrant + UNREPORTED_GRANTS_MAX;
  updateRegister(transaction, { era: transaction.eraId, raised: true, floor: nextFloor });
}

/** Records a changed era or clock offset in the register. This is the first step of every transaction. */
export function refreshRegister(transaction: RoomTransaction): void {
  const { era, clock } = getRegister(transaction);
  const { eraId, clockOffsetMs, nowMs } = transaction;
  // Pages that date from an earlier era may be missing their latest writes.
  if (era !== eraId) raiseFloor(transaction, 0);
  if (clockOffsetMs !== (clock?.offsetMs ?? 0)) {
    updateRegister(transaction, { clock: { offsetMs: clockOffsetMs, adjustedAtMs: nowMs } });
  }
}
