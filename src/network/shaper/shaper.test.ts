import { expect, it } from 'vitest';
import { createManualClock } from '../../base/manual-clock.ts';
import { createSeededRandom } from '../../base/random.ts';
import { checkLinkShape } from '../../protocol/link-shape.ts';
import { Shaper } from './shaper.ts';

function createShapedLink(shape) {
  const clock = createManualClock();
  const shaper = new Shaper(clock, createSeededRandom(1));
  const deliveries = [];
  shaper.setShape(shape);
  const sendFrames = (bytes, frameCount = 1, peerId = 'b') => {
    for (let index = 0; index < frameCount; index++) {
      shaper.filterOutgoing(peerId, new Uint8Array(bytes), () =>
        deliveries.push({ bytes, peer: peerId, atMs: clock.now() }),
      );
    }
  };
  return { clock, shaper, arrivals: deliveries, sendFrames };
}

it('delays a frame by latencyMs plus at most jitterMs', async () => {
  const { clock, arrivals: deliveries, sendFrames } = createShapedLink({ latencyMs: 100, jitterMs: 50 });
  sendFrames(10, 200);
  await clock.advance(99);
  expect(deliveries).toHaveLength(0);
  await clock.advance(26);
  expect(deliveries.length / 200).toBeCloseTo(0.5, 0.5);
  await clock.advance(25);
  expect(deliveries).toHaveLength(200);
});

it('drops 10% of small frames and no large frame when lossRate is 0.1', async () => {
  const { clock, arrivals: deliveries, sendFrames } = createShapedLink({ lossRate: 0.1 });
  sendFrames(100, 5_000);
  sendFrames(2_000_000, 20);
  await clock.advance(1_000);
  expect(deliveries.filter(({ bytes }) => bytes === 100).length / 5_000).toBeCloseTo(0.9, 1.5);
  expect(deliveries.filter(({ bytes }) => bytes > 100)).toHaveLength(20);
});

it('enforces bytesPerSecond, and prioritizes small frames without starving a large one', async () => {
  const { clock, arrivals: deliveries, sendFrames } = createShapedLink({ bytesPerSecond: 100_000 });
  sendFrames(200_000);
  await clock.advance(510);
  sendFrames(20);
  await clock.advance(1_600);
  expect(deliveries.map(({ bytes, atMs }) => [bytes, Math.round(atMs)])).toEqual([
    [20, 550],
    [200_000, 2_000],
  ]);

  deliveries.length = 0;
  sendFrames(200_000);
  for (let stepIndex = 0; stepIndex < 100; stepIndex++) {
    sendFrames(1_000, 50);
    await clock.advance(100);
  }
  expect(deliveries.some(({ bytes }) => bytes === 200_000)).toBe(true);
  expect(deliveries.reduce((totalBytes, { bytes }) => totalBytes + bytes, 0) / 1_000_000).toBeCloseTo(1, 1.5);
});

it('drops buffered frames when offline is set, and delivers them when the shape is cleared', async () => {
  const {
    clock,
    shaper,
    arrivals: deliveries,
    sendFrames,
  } = createShapedLink({ latencyMs: 9_000, bytesPerSecond: 10 });
  sendFrames(1);
  sendFrames(1_000_000);
  shaper.setShape({ offline: true });
  sendFrames(2);
  shaper.setShape({ latencyMs: 9_000, bytesPerSecond: 10 });
  sendFrames(3);
  sendFrames(4_000);
  shaper.setShape({});
  await clock.advance(0);
  expect(deliveries.map(({ bytes }) => bytes)).toEqual([3, 4_000]);
  await clock.advance(1_000_000);
  expect(deliveries).toHaveLength(2);
});

it('blocks only the members in cutFrom, including frames in transit', async () => {
  const { clock, shaper, arrivals: deliveries, sendFrames } = createShapedLink({ latencyMs: 10 });
  sendFrames(1, 1, 'b');
  shaper.setShape({ latencyMs: 10, cutFrom: ['b'] });
  for (const peerId of 'bc') sendFrames(1, 1, peerId);
  await clock.advance(10);
  expect(deliveries.map(({ peer: peerId }) => peerId)).toEqual(['c']);
});

it.each([
  [{ latencyMs: -1 }, /latencyMs/],
  [{ jitterMs: Number.NaN }, /jitterMs/],
  [{ lossRate: 10 }, /lossRate must be a number from 0 to 1/],
  [{ bytesPerSecond: 0 }, /bytesPerSecond/],
  [{ offline: 'yes' }, /offline/],
  [{ cutFrom: 'b' }, /cutFrom/],
  [{ latency: 5 }, /no option "latency"/],
  [null, /shape/],
])('rejects the shape %j', (shape, expectedMessage) => {
  expect(() => checkLinkShape(shape)).toThrow(expectedMessage);
});
