import { convertToFault, type Fault } from '../../base/errors.ts';
import type { MeterResult } from '../../protocol/arbiter-replies.ts';
import type { MeterAddition } from '../../protocol/arbiter-requests.ts';
import { LEASE_MS, METER_BATCH_MAX, METER_BATCHES_MAX } from '../../protocol/limits.ts';
import type { ArbiterRpcClient } from './arbiter-rpc-client.ts';

const METER_TIMEOUT_MS = LEASE_MS - 1_000;

interface ClientBatch {
  id: number;
  increments: MeterAddition[];
}

type BatchResultListener = (batchId: number, results: MeterResult[] | Fault) => void;

/**
 * Merges the client's batches into `meter` requests. At most `METER_BATCHES_MAX` requests are in the send
 * window, which is the number of receipts that the arbiter stores for each member.
 */
export class MeterSender {
  private readonly queuedBatches: ClientBatch[] = [];
  /** The oldest unsettled request and all later ones. */
  private readonly sendWindow: { requestId: number; isSettled: boolean }[] = [];
  private readonly rpcClient: ArbiterRpcClient;
  private readonly onBatchResult: BatchResultListener;

  constructor(rpcClient: ArbiterRpcClient, onBatchResult: BatchResultListener) {
    this.rpcClient = rpcClient;
    this.onBatchResult = onBatchResult;
  }

  enqueueBatch(batch: ClientBatch): void {
    this.queuedBatches.push(batch);
    this.fillSendWindow();
  }

  private fillSendWindow(): void {
    const { queuedBatches, sendWindow } = this;
    while (sendWindow[0]?.isSettled) sendWindow.shift();
    while (queuedBatches.length > 0 && sendWindow.length < METER_BATCHES_MAX) {
      let incrementCount = 0;
      const overflowIndex = queuedBatches.findIndex(({ increments }) => {
        incrementCount += increments.length;
        return incrementCount > METER_BATCH_MAX;
      });
      void this.sendBatches(
        queuedBatches.splice(0, overflowIndex < 0 ? queuedBatches.length : overflowIndex),
      );
    }
  }

  private async sendBatches(batches: ClientBatch[]): Promise<void> {
    const windowEntry = { requestId: this.rpcClient.nextRequestId, isSettled: false };
    const oldestRequestId = (this.sendWindow[0] ?? windowEntry).requestId;
    this.sendWindow.push(windowEntry);
    const increments = ([] as MeterAddition[]).concat(...batches.map((batch) => batch.increments));
    try {
      const request = { op: 'meter', oldest: oldestRequestId, adds: increments } as const;
      const results = await this.rpcClient.sendRequest(request, METER_TIMEOUT_MS);
      let startIndex = 0;
      for (const batch of batches) {
        this.onBatchResult(batch.id, results.slice(startIndex, startIndex + batch.increments.length));
        startIndex += batch.increments.length;
      }
    } catch (error) {
      // Reject `queuedBatches` too: each would wait another METER_TIMEOUT_MS for the same error.
      const fault = convertToFault(error, 'internal-error');
      for (const batch of [...batches, ...this.queuedBatches.splice(0)]) this.onBatchResult(batch.id, fault);
    }
    windowEntry.isSettled = true;
    this.fillSendWindow();
  }
}
