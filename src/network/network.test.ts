import { expect, it, onTestFinished } from 'vitest';
import { createManualClock } from '../base/manual-clock.ts';
import { MEMBERS_MAX } from '../protocol/rendezvous.ts';
import { pollUntil, recordFrames } from '../seam/testing/contract.ts';
import type { NetworkOptions } from './network.ts';
import { createLocalRoom, createLockManager } from './testing/local-room.ts';

async function openRoom() {
  const localRoom = await createLocalRoom();
  async function joinAndWait(localId, options?: Partial<NetworkOptions>) {
    const network = localRoom.joinRoom(localId, options);
    onTestFinished(network.close);
    await new Promise(network.onStatusChange);
    return network;
  }
  return { ...localRoom, joinAndWait };
}

it('lists the initial roster when the status is open, and rejects a member beyond MEMBERS_MAX', async () => {
  const { joinAndWait } = await openRoom();
  for (let index = 0; index < MEMBERS_MAX; index++)
    expect((await joinAndWait(`m${index}`)).seam.peers()).toHaveLength(index);
  expect((await joinAndWait('late')).getStatus()).toMatchObject({
    state: 'refused',
    fault: { code: 'room-full' },
  });
  expect((await joinAndWait('m0', { epoch: 2 })).getStatus()).toEqual({ kind: 'local', state: 'open' });
});

it('rejects a copy of a running member without disconnecting the original', async () => {
  const { joinAndWait } = await openRoom();
  const originalMember = await joinAndWait('a', { epoch: 2 });
  for (const epoch of [1, 2])
    expect((await joinAndWait('a', { epoch })).getStatus().fault.code).toBe('identity-copied');
  expect(originalMember.getStatus().state).toBe('open');
});

it('lists a tab in another lock scope, as after clearing site data, until its probes time out', async () => {
  const { joinAndWait, rendezvousOptions } = await openRoom();
  const clock = createManualClock();
  const existingMember = await joinAndWait('old', { clock });
  const newMember = await joinAndWait('later', {
    rendezvousOptions: { ...rendezvousOptions, locks: createLockManager() },
  });
  const advanceAndListPeers = async (durationMs) => {
    await clock.advance(durationMs);
    return [...existingMember.seam.peers(), ...newMember.seam.peers()];
  };
  await pollUntil(() => advanceAndListPeers(0)).toEqual(['later', 'old']);
  const receivedFrames = recordFrames(existingMember.seam);
  newMember.seam.send('old', Uint8Array.of(1));
  await pollUntil(() => receivedFrames).toHaveLength(1);
  // `advance` runs only timers and microtasks, so no BroadcastChannel message is received during it.
  expect(await advanceAndListPeers(2_000)).toEqual(['later', 'old']);
  expect(await advanceAndListPeers(3_000)).toEqual(['old']);
});

it('drops peer and arbiter messages while offline, and reopens the arbiter transport when online', async () => {
  const { joinAndWait } = await openRoom();
  const [a, b, c] = [await joinAndWait('a'), await joinAndWait('b'), await joinAndWait('c')];
  await pollUntil(() => [...a.seam.peers(), ...b.seam.peers()]).toHaveLength(4);
  const [receivedByA, receivedByB, receivedByC] = [a, b, c].map(({ seam }) => recordFrames(seam));
  const arbiterEvents = [];
  a.arbiter.onMessage((message) => arbiterEvents.push(message));
  a.arbiter.onOpen(() => arbiterEvents.push('open'));
  const exchangeMessages = (marker) => {
    a.seam.send('b', Uint8Array.of(marker));
    b.seam.send('a', Uint8Array.of(marker));
    a.arbiter.send(marker);
  };

  a.setShape({ offline: true });
  expect([a.getStatus().state, a.seam.route('b')]).toEqual(['connecting', 'none']);
  exchangeMessages(1);
  // One sender's frames are delivered in order, so after two deliveries to `c`, the frame for `a` has been
  // processed.
  for (const index of [1, 2]) {
    b.seam.send('c', Uint8Array.of(0));
    await pollUntil(() => receivedByC).toHaveLength(index);
  }
  a.setShape({});
  exchangeMessages(2);
  await pollUntil(() => [...receivedByA, ...receivedByB].map(({ frame }) => frame[0])).toEqual([2, 2]);
  expect(arbiterEvents).toEqual(['open', 2]);
});

it('validates iceServers before opening a connection', async () => {
  const { joinRoom } = await createLocalRoom();
  expect(() => joinRoom('a', { iceServers: [{ urls: 'example.com' }] })).toThrow(/iceServers\[0\].urls/);
  expect(() => joinRoom('a', { iceServers: [{ urls: ['turn:example.com'] }] })).toThrow(/username/);
});

it('reports an exception during a local join as internal-error', async () => {
  const { joinAndWait, rendezvousOptions } = await openRoom();
  const arbiter = {
    connect() {
      throw new TypeError('injected error');
    },
  };
  const network = await joinAndWait('a', { rendezvousOptions: { ...rendezvousOptions, arbiter } });
  expect(network.getStatus().fault).toEqual({ code: 'internal-error', message: 'injected error' });
});

it('reports a rejected request for the lock of a peer', async () => {
  const { joinAndWait, rendezvousOptions } = await openRoom();
  await joinAndWait('a');
  const locks = {
    ...rendezvousOptions.locks,
    request: (name, ...args) =>
      args[0].mode === 'shared'
        ? Promise.reject(new DOMException('access denied', 'SecurityError'))
        : rendezvousOptions.locks.request(name, ...args),
  };
  const network = await joinAndWait('b', { rendezvousOptions: { ...rendezvousOptions, locks } });
  await pollUntil(() => network.getStatus().fault?.code, 1_000).toBe('storage-failed');
});

it.each([
  [new DOMException('mixed content', 'SecurityError'), /served over HTTPS/],
  [new SyntaxError('invalid URL'), /signaling must be a ws:\/\/ or wss:\/\/ URL/],
  [new TypeError('injected error'), /^injected error$/],
])('reports the cause when the WebSocket constructor throws %s', async (error, expectedMessage) => {
  const { joinRoom } = await createLocalRoom();
  class WebSocket {
    constructor() {
      throw error;
    }
  }
  expect(() => joinRoom('a', { rendezvousOptions: { url: 'ws://localhost', WebSocket } })).toThrow(
    expectedMessage,
  );
});
