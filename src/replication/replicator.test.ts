import { expect, test } from 'vitest';
import { decodeValue, encodeValue } from '../base/codec.ts';
import { createSeededRandom } from '../base/random.ts';
import {
  createEdge,
  createStaticCluster,
  recordPartitionEvents,
  serializeLedger,
  spendUnits,
} from '../node/testing/cluster.ts';
import { WIRE_VERSION } from '../seam/seam.ts';
import { RowLog } from './row-log.ts';

test('an interrupted transfer of a 2 MB state is applied atomically, with no partition event', async () => {
  const { clock, network, startNode, a } = createStaticCluster({ mint: { a: 1 } });
  for (let index = 0; index < 4000; index++) a.prepare(createEdge('root', `${index}`.padEnd(250, '.')));
  await clock.advance(100);
  network.setConditions({ bytesPerSecond: 500_000 });
  const b = startNode('b');
  const events = [recordPartitionEvents(a, clock), recordPartitionEvents(b, clock)];
  const sizes = new Set();
  b.onLedgerChange(({ topology }) => sizes.add(topology.edges.size));
  await clock.advance(3700);
  expect(network.traffic().bytes).toBeGreaterThan(2_000_000);
  network.partition([['a']]);
  await clock.advance(700);
  expect(b.ledger.topology.edges.size).toBe(1);
  network.heal();
  await clock.advance(15_000);
  expect([[...sizes], events.flat()]).toEqual([[4001], []]);
  expect(network.traffic().bytes).toBeLessThan(7_000_000);
});

test('malformed and oversized frames are dropped and counted, and leave the ledger unchanged', async () => {
  const { clock, network, a, b } = createStaticCluster({ mint: { a: 100, b: 100 } });
  const rawSeam = network.join('x');
  const validFrames = [];
  rawSeam.onFrame((senderId, frame) => senderId === 'b' && validFrames.push(frame));
  await clock.advance(10);
  spendUnits(b, 10);
  await clock.advance(100);
  const initialState = serializeLedger(a.ledger);
  const log = new RowLog(1, 1);
  log.appendEntries([
    ['root', 5, 0, 0, 0],
    ['pocket', ['leaf'], -1, 0, 0, 0],
  ]);
  const random = createSeededRandom(1);
  const frames = [
    ...validFrames.flatMap((frame) =>
      [1, 2, 5].map((byteCount) => frame.subarray(0, frame.length - byteCount)),
    ),
    ...Array.from({ length: 200 }, (_, length) => Uint8Array.from({ length }, () => random() * 256)),
    encodeValue([WIRE_VERSION + 1, ...decodeValue(validFrames[0]).slice(1)]),
    encodeValue([WIRE_VERSION, 0, 'ledger', [0, [['x', 1, 1, log.encodeUpdate(0), null]]]]),
    encodeValue([WIRE_VERSION, 0, 'ledger', [0, [['x', 1, 1, null, [1, 0, [['leaf', 0.5, 1]]]]]]]),
  ];
  for (const frame of frames) rawSeam.send('a', frame);
  rawSeam.send('a', new Uint8Array(17 * 1024 * 1024));
  await clock.advance(100);
  expect([a.droppedFrames, rawSeam.dropped(), serializeLedger(a.ledger)]).toEqual([
    frames.length,
    1,
    initialState,
  ]);
});
