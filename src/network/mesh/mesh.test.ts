import { randomBytes } from 'node:crypto';
import * as fc from 'fast-check';
import { expect, it } from 'vitest';
import { FRAME_BYTES_MAX, getHeartbeatIntervalMs } from '../../seam/seam.ts';
import { areBytesEqual } from '../../seam/testing/contract.ts';
import { encodePacket, PACKET_BYTES_MAX } from './packet.ts';
import { LARGE_QUEUE_BYTES_MAX, SMALL_QUEUE_BYTES_MAX } from './send-queue.ts';
import { createMeshHarness } from './testing/mesh-harness.ts';

async function createLinkedMeshes(memberIds, seed = 1) {
  const harness = createMeshHarness(seed);
  const members = [...memberIds].map((memberId) => harness.addMember(memberId));
  await harness.clock.advance(2_000);
  expect(harness.getDistinctRoutes()).toEqual(['direct']);
  return [harness, ...members];
}

const getOpenEndpoints = (harness) => harness.endpoints.filter(({ isClosed }) => !isClosed);

it('relays frames before dialing, then creates one link per pair', async () => {
  const harness = createMeshHarness();
  const [a, b] = [...'abcdefgh'].map((memberId) => harness.addMember(memberId));
  b.mesh.sendFrame('a', Uint8Array.of(1));
  await harness.clock.advance(harness.delayMs);
  expect([a.receivedFrames.length, harness.endpoints.length, harness.getDistinctRoutes()]).toEqual([
    1,
    0,
    ['relayed'],
  ]);
  await harness.clock.advance(60_000);
  expect([harness.getDistinctRoutes(), harness.endpoints.length]).toEqual([['direct'], 8 * 7]);
});

it('resolves an offer collision to one link', async () => {
  const harness = createMeshHarness();
  for (const memberId of 'ab') harness.addMember(memberId, { shouldPublish: false });
  harness.publishRoster();
  await harness.clock.advance(1_000);
  expect(harness.endpoints.filter(({ initiator }) => initiator)).toHaveLength(2);
  expect([harness.getDistinctRoutes(), getOpenEndpoints(harness).length]).toEqual([['direct'], 2]);
});

it('links two members that both joined before either appeared in the roster', async () => {
  const harness = createMeshHarness();
  for (const memberId of 'ab') harness.publishRoster([harness.addMember(memberId, { shouldPublish: false })]);
  harness.publishRoster();
  await harness.clock.advance(2_500);
  expect([harness.getDistinctRoutes(), harness.endpoints.length]).toEqual([['direct'], 2]);
});

it('redials quickly after a fast failure, and backs off after repeated failures', async () => {
  const harness = createMeshHarness();
  harness.isUdpEnabled = false;
  for (const memberId of 'ab') harness.addMember(memberId);
  const failAttemptsFor = async (durationMs) => {
    for (let stepIndex = 0; stepIndex < durationMs / 100; stepIndex++) {
      await harness.clock.advance(100);
      for (const endpoint of getOpenEndpoints(harness)) endpoint.events.close();
    }
  };
  await failAttemptsFor(1_000);
  expect(harness.endpoints.length).toBeGreaterThanOrEqual(4);
  await failAttemptsFor(600_000);
  expect(harness.endpoints.length).toBeLessThan(24);
});

it('never dials a member without WebRTC', async () => {
  const harness = createMeshHarness();
  harness.addMember('a');
  harness.addMember('b', { webrtc: false });
  await harness.clock.advance(60_000);
  expect([harness.getDistinctRoutes(), harness.endpoints]).toEqual([['relayed'], []]);
});

it.each([true, false])('sends only heartbeats when no link fails (isIdle: %s)', async (isIdle) => {
  const [harness] = await createLinkedMeshes('abcdefgh');
  harness.startHeartbeats({ isIdle });
  await harness.clock.advance(10_000);
  harness.directBytes = harness.relayedBytes = 0;
  await harness.clock.advance(20 * getHeartbeatIntervalMs(7, isIdle));
  expect([harness.directBytes, harness.relayedBytes]).toEqual([8 * 7 * 20 * 3, 0]);
});

it.each([5, 45])(
  'never loses 3 consecutive heartbeats in a %i s UDP outage, and is direct 3 s after it',
  async (outageSeconds) => {
    for (let seed = 1; seed <= 6; seed++) {
      const [harness, ...members] = await createLinkedMeshes('abcdef', seed);
      harness.startHeartbeats({ isIdle: false });
      await harness.clock.advance(1_000 + seed * 53);
      harness.isUdpEnabled = false;
      await harness.clock.advance(Math.min(17, outageSeconds) * 1000);
      expect(harness.getDistinctRoutes()).toEqual(['relayed']);
      // Browsers close a connection after about 17 s without connectivity.
      if (outageSeconds > 17) for (const endpoint of getOpenEndpoints(harness)) endpoint.events.close();
      await harness.clock.advance(Math.max(0, outageSeconds - 17) * 1000 + seed * 131);
      harness.isUdpEnabled = true;
      await harness.clock.advance(3_000);
      expect(harness.getDistinctRoutes()).toEqual(['direct']);
      for (const { receivedFrames, mesh } of members) {
        for (const peerId of mesh.presentPeerIds) {
          const receiptTimesMs = receivedFrames
            .filter(({ from }) => from === peerId)
            .map(({ timeMs }) => timeMs);
          expect(
            Math.max(...receiptTimesMs.slice(1).map((timeMs, index) => timeMs - receiptTimesMs[index])),
          ).toBeLessThan(1_500);
        }
      }
      await harness.clock.advance(20_000);
      expect(getOpenEndpoints(harness)).toHaveLength(6 * 5);
    }
  },
);

it('backs off from a peer that is unreachable for 24 hours, and closes every failed connection', async () => {
  const [harness] = await createLinkedMeshes('ab');
  harness.isUdpEnabled = false;
  for (let hour = 0; hour < 24; hour++) {
    await harness.clock.advance(3_600_000);
    expect(
      getOpenEndpoints(harness).every(({ startedAtMs }) => harness.clock.now() - startedAtMs < 16_000),
    ).toBe(true);
  }
  const dialTimesMs = harness.endpoints
    .filter(({ member, initiator }) => member === 'a' && initiator)
    .map(({ startedAtMs }) => startedAtMs);
  const lateDialTimesMs = dialTimesMs.filter((timeMs) => timeMs > 3_600_000);
  expect(
    Math.min(...lateDialTimesMs.slice(1).map((timeMs, index) => timeMs - lateDialTimesMs[index])),
  ).toBeGreaterThanOrEqual(299_000);
  expect(harness.endpoints.length / 2).toBeLessThan(500);
  harness.isUdpEnabled = true;
  await harness.clock.advance(601_000);
  expect(harness.getDistinctRoutes()).toEqual(['direct']);
});

it.each([0, 1])(
  'restores a direct route within 3 s when member %i resumes with half-open links',
  async (index) => {
    const [harness, ...members] = await createLinkedMeshes('ab');
    const [suspendedMember, activeMember] = index === 0 ? members : members.reverse();
    harness.isUdpEnabled = false;
    activeMember.mesh.setRoster([]);
    for (const endpoint of getOpenEndpoints(harness))
      if (endpoint.member === activeMember.descriptor.member) endpoint.events.close();
    expect(activeMember.mesh.presentPeerIds).toEqual([]);
    harness.isUdpEnabled = true;
    suspendedMember.mesh.handleRelayLoss();
    harness.publishRoster();
    await harness.clock.advance(3_000);
    expect([
      activeMember.mesh.getRoute(suspendedMember.descriptor.member),
      harness.getDistinctRoutes(),
    ]).toEqual(['direct', ['direct']]);
    expect(getOpenEndpoints(harness)).toHaveLength(2);
  },
);

it('keeps linked peers without a rendezvous, and removes a crashed peer that is not in the roster', async () => {
  const [harness, a, b] = await createLinkedMeshes('ab');
  for (const { mesh } of [a, b]) mesh.handleRelayLoss();
  await harness.clock.advance(60_000);
  a.mesh.setRoster([]);
  await harness.clock.advance(60_000);
  expect([a.mesh.presentPeerIds, harness.getDistinctRoutes()]).toEqual([['b'], ['direct']]);
  harness.publishRoster();
  harness.isUdpEnabled = false;
  await harness.clock.advance(harness.delayMs);
  a.mesh.setRoster([]);
  await harness.clock.advance(500);
  expect(a.mesh.presentPeerIds).toEqual([]);
});

it.each([
  { isOffline: false, expectedFrameCount: 2 },
  { isOffline: true, expectedFrameCount: 1 },
])(
  'resends the last frame when a link closes, unless the member is offline: %o',
  async ({ isOffline, expectedFrameCount }) => {
    const [harness, sender, receiver] = await createLinkedMeshes('ab');
    sender.mesh.sendFrame('b', Uint8Array.of(1));
    await harness.clock.advance(100);
    sender.isOffline = isOffline;
    for (const endpoint of getOpenEndpoints(harness)) endpoint.events.close();
    await harness.clock.advance(100);
    expect(receiver.receivedFrames).toHaveLength(expectedFrameCount);
  },
);

it('delivers large frames intact across a link failure and a lossy relay', async () => {
  const [harness, a, b] = await createLinkedMeshes('ab');
  const frames = [randomBytes(2_000_000), randomBytes(20_000), randomBytes(50_000)];
  for (const frame of frames) a.mesh.sendFrame('b', frame);
  await harness.clock.advance(150);
  harness.isUdpEnabled = false;
  harness.relayLossRate = 0.1;
  expect(b.receivedFrames).toEqual([]);
  await harness.clock.advance(120_000);
  expect(
    frames.map((frame) =>
      b.receivedFrames.some((receivedFrame) => areBytesEqual(frame, receivedFrame.frame)),
    ),
  ).toEqual([true, true, true]);
  expect(
    b.receivedFrames.every(({ frame }) =>
      frames.some((receivedFrame) => areBytesEqual(frame, receivedFrame)),
    ),
  ).toBe(true);
});

it('bounds the queue for a peer that sends no acknowledgements, and resumes when it does', async () => {
  const harness = createMeshHarness();
  const [a, b] = [...'ab'].map((memberId) => harness.addMember(memberId, { webrtc: false }));
  const [smallFrame, largeFrame] = [new Uint8Array(10_000), new Uint8Array(FRAME_BYTES_MAX)];
  harness.relayLossRate = 1;
  for (let frameIndex = 0; frameIndex < 5; frameIndex++) a.mesh.sendFrame('b', largeFrame);
  for (let frameIndex = 0; frameIndex < 2_000; frameIndex++) a.mesh.sendFrame('b', smallFrame);
  await harness.clock.advance(100);
  expect(harness.relayedBytes).toBeLessThan(400_000);
  harness.relayLossRate = 0;
  await harness.clock.advance(30_000);
  const getReceivedBytes = ({ length }) =>
    b.receivedFrames.filter(({ frame }) => frame.length === length).length * length;
  expect(getReceivedBytes(largeFrame)).toBe(LARGE_QUEUE_BYTES_MAX);
  expect(getReceivedBytes(smallFrame) / SMALL_QUEUE_BYTES_MAX).toBeCloseTo(0.94, 1);
});

it('drops and counts malformed and oversized packets', async () => {
  const [, a, b] = await createLinkedMeshes('ab');
  const frame = { kind: 'frame', bytes: Uint8Array.of(1, 2, 3) };
  const fragment = { kind: 'fragment', frameId: 1, totalBytes: 2, offset: 0, bytes: new Uint8Array(3) };
  const invalidPackets = [
    Uint8Array.of(200),
    encodePacket([frame, frame]).subarray(0, -1),
    encodePacket([{ kind: 'frame', bytes: new Uint8Array(PACKET_BYTES_MAX) }]),
    encodePacket([fragment]),
    encodePacket([{ ...fragment, totalBytes: FRAME_BYTES_MAX + 1 }]),
    encodePacket([{ kind: 'signal', attemptId: 1, json: '{' }]),
  ];
  for (const packet of invalidPackets) b.mesh.receiveRelayedPacket(a.address, packet);
  expect([b.mesh.droppedCount, b.receivedFrames]).toEqual([invalidPackets.length, []]);
});

it('does not throw on arbitrary packet bytes', async () => {
  await fc.assert(
    fc.property(fc.uint8Array({ max: 12, maxLength: 12 }), fc.uint8Array(), (prefixBytes, suffixBytes) => {
      const harness = createMeshHarness();
      const [a, b] = [...'ab'].map((memberId) => harness.addMember(memberId));
      expect(() =>
        b.mesh.receiveRelayedPacket(a.address, Uint8Array.of(...prefixBytes, ...suffixBytes)),
      ).not.toThrow();
    }),
    { seed: 1 },
  );
});
