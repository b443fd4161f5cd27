import type { MeterResult, RequestOutcome } from '../../protocol/arbiter-replies.ts';
import type { MeterAddition, OperationRequest } from '../../protocol/arbiter-requests.ts';
import { METER_BATCHES_MAX } from '../../protocol/limits.ts';
import { createMeterPage, getMeterDelayMs, getMeterUsage, saveMeter } from '../pages/meter-page.ts';
import { ensureCapacity } from './garbage-collection.ts';
import type { RoomTransaction } from './transaction.ts';

/** Each `windowMs` of a key has its own page, so one key can have both a per-minute and a per-hour limit. */
function formatMeterName(key: string, windowMs: number): string {
  return `${windowMs} ${key}`;
}

export function parseMeterKey(name: string): string {
  return name.slice(name.indexOf(' ') + 1);
}

export function addToMeter(
  transaction: RoomTransaction,
  [key, amount, windowMs, limit]: MeterAddition,
): MeterResult {
  const { meter } = transaction.pages;
  const name = formatMeterName(key, windowMs);
  const storedPage = meter.get(name);
  const page = storedPage ?? createMeterPage(windowMs);
  const nextPage = saveMeter(page, { amount, limit }, transaction.nowMs);
  if (nextPage === 'overflow') return nextPage;
  if (nextPage === 'over-limit') {
    const usedAmount = getMeterUsage(page, transaction.nowMs);
    const delayMs = getMeterDelayMs(page, usedAmount + amount - (limit as number), transaction.nowMs);
    return delayMs === undefined ? -1 - usedAmount : [usedAmount, delayMs];
  }
  if (nextPage !== page) {
    if (!storedPage && !ensureCapacity(transaction, meter)) return 'too-many';
    meter.set(name, nextPage);
  }
  return getMeterUsage(nextPage, transaction.nowMs);
}

/**
 * Applies a batch at most once: its results are stored in the receipt page, and returned for every
 * retransmission. Returns undefined if `epoch` or `id` is stale.
 */
export function applyMeterBatch(
  transaction: RoomTransaction,
  memberId: string,
  { epoch, id, oldest: requestOldestId, adds }: OperationRequest<'meter'>,
): RequestOutcome<'meter'> | undefined {
  const { receipt } = transaction.pages;
  const storedReceipt = receipt.get(memberId);
  if (storedReceipt && epoch < storedReceipt.epoch) return undefined;
  const currentReceipt = storedReceipt?.epoch === epoch ? storedReceipt : undefined;
  const oldestBatchId = Math.max(requestOldestId, currentReceipt?.oldest ?? 0);
  if (id < oldestBatchId) return undefined;
  const batches = currentReceipt?.batches.filter(([batchId]) => batchId >= oldestBatchId) ?? [];
  const completedBatch = batches.find(([batchId]) => batchId === id);
  if (completedBatch) return { result: completedBatch[1] };
  if (transaction.remainingGraceMs > 0) return { waitMs: transaction.remainingGraceMs };
  if (batches.length >= METER_BATCHES_MAX || (!storedReceipt && receipt.isFull)) {
    return { result: adds.map(() => 'too-many') };
  }
  const result = adds.map((addition) => addToMeter(transaction, addition));
  receipt.set(memberId, {
    epoch,
    oldest: oldestBatchId,
    atMs: transaction.nowMs,
    batches: [...batches, [id, result]],
  });
  return { result };
}
