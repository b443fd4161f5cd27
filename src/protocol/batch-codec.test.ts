import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { BatchCodec } from './batch-codec.ts';
import { ADMIT_OPCODE, JOINT_OPCODE, REQUEST_OPCODE, SETTLE_OPCODE } from './worker-messages.ts';

const createRequest = (id, cost) => [REQUEST_OPCODE, id, 'api', 'default', cost, null, undefined];

test('a batch that repeats the previous one with other ids is encoded as a number', () => {
  const codec = new BatchCodec();
  const encodeCall = (id, cost) => codec.encodeBatch([SETTLE_OPCODE, id - 1, 1, ...createRequest(id, cost)]);
  expect(encodeCall(2, 1)).toHaveLength(10);
  codec.encodeBatch([{ type: 'page-time', nowMs: 0 }]);
  expect(encodeCall(3, 1)).toBe(1);
  expect(encodeCall(4, 2)).toHaveLength(10);
});

test('decodeBatch returns each batch that encodeBatch received', () => {
  const message = fc
    .tuple(fc.nat(4), fc.nat(2), fc.nat(1))
    .map(
      ([kind, id, cost]) =>
        [
          createRequest(id, cost),
          [SETTLE_OPCODE, id, cost],
          [ADMIT_OPCODE, id],
          [JOINT_OPCODE, id],
          [{ type: 'retire' }],
        ][kind],
    );
  const batch = fc.array(message, { minLength: 1, maxLength: 2 }).map((messages) => messages.flat());
  fc.assert(
    fc.property(fc.array(batch, { minLength: 100 }), (batches) => {
      const [encoder, decoder] = [new BatchCodec(), new BatchCodec()];
      const decodedBatches = batches.map((items) =>
        decoder.decodeBatch(structuredClone(encoder.encodeBatch(items))),
      );
      expect(decodedBatches).toEqual(batches);
    }),
  );
});
