import { createClosedError, createErrorFromFault, type Fault, HeddleError } from '../../base/errors.ts';
import type { MeterResult } from '../../protocol/arbiter-replies.ts';
import type { MeterAddition } from '../../protocol/arbiter-requests.ts';
import type { MeterOptions, MeterReading } from '../../protocol/decision-types.ts';
import { METER_BATCH_MAX } from '../../protocol/limits.ts';
import { decodeMeterResult, validateMeterAddition } from '../../protocol/meter-reading.ts';
import type { ClaimRegistry } from './claim-registry.ts';

const PENDING_CALLS_MAX = 100_000;

interface MeterBatch {
  id: number;
  increments: MeterAddition[];
  /** `resolvers[index]` settles the call that made `increments[index]`. */
  resolvers: { resolve(reading: MeterReading): void; reject(error: HeddleError): void }[];
}

/** Sends the `meter()` calls of one client. Calls made before the next microtask share a batch. */
export class MeterClient {
  private readonly batchesById = new Map<number, MeterBatch>();
  private unsentBatch: MeterBatch | undefined;
  private lastBatchId = 0;
  private pendingCallCount = 0;
  private readonly registry: ClaimRegistry;

  constructor(registry: ClaimRegistry) {
    this.registry = registry;
  }

  addAmount(key: string, amount: number, options: MeterOptions): Promise<MeterReading> {
    return new Promise((resolve, reject) => {
      const increment = validateMeterAddition(key, amount, options);
      if (this.registry.isClosed) throw createClosedError();
      if (this.pendingCallCount >= PENDING_CALLS_MAX) {
        const message = `${PENDING_CALLS_MAX} meter() calls are pending; reduce the number of concurrent calls.`;
        throw new HeddleError('queue-full', message);
      }
      const batch = this.unsentBatch ?? this.createBatch();
      this.pendingCallCount++;
      batch.resolvers.push({ resolve, reject });
      if (batch.increments.push(increment) === METER_BATCH_MAX) this.sendBatch(batch);
    });
  }

  settleBatch(batchId: number, results: MeterResult[] | Fault): void {
    const batch = this.batchesById.get(batchId);
    if (!batch) return;
    this.batchesById.delete(batchId);
    this.pendingCallCount -= batch.resolvers.length;
    const batchError = Array.isArray(results) ? undefined : createErrorFromFault(results);
    batch.resolvers.forEach(({ resolve, reject }, index) => {
      const reading = batchError ?? decodeMeterResult((results as MeterResult[])[index] ?? 'too-many');
      if (reading instanceof HeddleError) reject(reading);
      else resolve(reading);
    });
  }

  rejectAllBatches(fault: Fault): void {
    this.unsentBatch = undefined;
    for (const batchId of this.batchesById.keys()) this.settleBatch(batchId, fault);
  }

  private createBatch(): MeterBatch {
    const batch = { id: ++this.lastBatchId, increments: [], resolvers: [] };
    this.batchesById.set(batch.id, batch);
    this.unsentBatch = batch;
    void Promise.resolve().then(() => this.sendBatch(batch));
    return batch;
  }

  private sendBatch(batch: MeterBatch): void {
    if (this.unsentBatch !== batch) return;
    this.unsentBatch = undefined;
    this.registry.sendCommand({ type: 'meter', id: batch.id, increments: batch.increments });
  }
}
