import {
  ADMIT_OPCODE,
  type EncodedBatch,
  type MessageBatch,
  REQUEST_OPCODE,
  SETTLE_OPCODE,
} from './worker-messages.ts';

/** The number of items in each message that a repeated batch may contain. The second item is its request id. */
const ITEM_COUNT_BY_OPCODE = new Map<unknown, number>([
  [REQUEST_OPCODE, 7],
  [SETTLE_OPCODE, 3],
  [ADMIT_OPCODE, 2],
]);

/** Returns a copy of `batch` with `idOffset` added to each request id; undefined if it has another kind of message. */
function shiftRequestIds(batch: MessageBatch, idOffset: number): MessageBatch | undefined {
  const shiftedBatch = batch.slice();
  for (let index = 0; index < batch.length; ) {
    const itemCount = ITEM_COUNT_BY_OPCODE.get(batch[index]);
    if (!itemCount) return undefined;
    shiftedBatch[index + 1] = (batch[index + 1] as number) + idOffset;
    index += itemCount;
  }
  return shiftedBatch;
}

/**
 * One end of one direction between page and worker. A caller's loop produces batches that differ only in their request
 * ids. Each is sent as the offset of its ids from the previous one, because a number is cloned much faster than an array.
 */
export class BatchCodec {
  /** The last batch that started with an opcode. */
  private previousBatch: MessageBatch = [];

  encodeBatch(batch: MessageBatch): EncodedBatch {
    const { previousBatch } = this;
    if (typeof batch[0] !== 'number') return batch;
    this.previousBatch = batch;
    if (batch.length !== previousBatch.length) return batch;
    const idOffset = (batch[1] as number) - (previousBatch[1] as number);
    return shiftRequestIds(previousBatch, idOffset)?.every((item, index) => item === batch[index])
      ? idOffset
      : batch;
  }

  decodeBatch(encodedBatch: EncodedBatch): MessageBatch {
    const batch =
      typeof encodedBatch === 'number'
        ? (shiftRequestIds(this.previousBatch, encodedBatch) as MessageBatch)
        : encodedBatch;
    if (typeof batch[0] === 'number') this.previousBatch = batch;
    return batch;
  }
}
