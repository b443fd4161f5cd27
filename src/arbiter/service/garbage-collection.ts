import { LEASE_MS, PAGE_IDLE_TIMEOUT_MS, VALUE_IDLE_TIMEOUT_MS } from '../../protocol/limits.ts';
import { getMeterUsage } from '../pages/meter-page.ts';
import { getRegister, type RoomTransaction, updateRegister } from './transaction.ts';

/**
 * Deletes idle pages, except budgets and the register. `retired` retains the highest deleted grant or term.
 */
export function collectGarbage(transaction: RoomTransaction): void {
  const { pages, nowMs } = transaction;
  if (nowMs < transaction.expiryAllowedAtMs) return;
  deleteUnusedPages(transaction, PAGE_IDLE_TIMEOUT_MS, PAGE_IDLE_TIMEOUT_MS);
  for (const [memberId, { atMs }] of pages.receipt.pagesByName) {
    if (nowMs - atMs >= PAGE_IDLE_TIMEOUT_MS) pages.receipt.set(memberId, undefined);
  }
}

const collectedTransactions = new WeakSet<RoomTransaction>();

/**
 * Returns whether `table` can take another page. If it cannot, first deletes unused pages, at most once per
 * transaction because that scans the room.
 */
export function ensureCapacity(transaction: RoomTransaction, table: { isFull: boolean }): boolean {
  const hasCapacity = (): boolean => !table.isFull && !transaction.pages.isOversized;
  if (hasCapacity() || collectedTransactions.has(transaction)) return hasCapacity();
  collectedTransactions.add(transaction);
  deleteUnusedPages(transaction, 0, 2 * LEASE_MS);
  return hasCapacity();
}

function deleteUnusedPages(transaction: RoomTransaction, pageIdleMs: number, leaseIdleMs: number): void {
  const { pages, nowMs } = transaction;
  let highestDeletedCounter = getRegister(transaction).retired;
  for (const [name, { holder, queue, value, freeAtMs, grant }] of pages.lock.pagesByName) {
    if (holder || queue.length > 0) continue;
    if (nowMs - freeAtMs < (value === null ? pageIdleMs : VALUE_IDLE_TIMEOUT_MS)) continue;
    highestDeletedCounter = Math.max(highestDeletedCounter, grant);
    pages.lock.set(name, undefined);
  }
  for (const [name, { candidates, changedAtMs, term }] of pages.election.pagesByName) {
    if (candidates.length > 0 || nowMs - changedAtMs < pageIdleMs) continue;
    highestDeletedCounter = Math.max(highestDeletedCounter, term);
    pages.election.set(name, undefined);
  }
  if (highestDeletedCounter > getRegister(transaction).retired)
    updateRegister(transaction, { retired: highestDeletedCounter });
  for (const [name, page] of pages.meter.pagesByName) {
    if (getMeterUsage(page, nowMs) === 0) pages.meter.set(name, undefined);
  }
  for (const [memberId, { endsAtMs, heardAtMs }] of pages.lease.pagesByName) {
    if (endsAtMs === null && nowMs - heardAtMs >= leaseIdleMs) pages.lease.set(memberId, undefined);
  }
}
