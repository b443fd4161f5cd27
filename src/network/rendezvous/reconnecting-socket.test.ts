import { expect, it } from 'vitest';
import { WebSocket } from 'ws';
import { createManualClock } from '../../base/manual-clock.ts';
import { createSeededRandom } from '../../base/random.ts';
import { ReconnectingSocket } from './reconnecting-socket.ts';

/**
 * Connects to a simulated server that replies to every message. `serverMode` determines whether new sockets open.
 */
async function createHarness(initialReadyState = 0) {
  const clock = createManualClock();
  const harness = {
    clock,
    sockets: [],
    serverMode: 'available',
    replyDelayMs: 1,
    lastReceivedAtMs: 0,
    openCount: 0,
  };
  function createSocket(readyState = 0) {
    const socket = Object.assign(new EventTarget(), { readyState, bufferedAmount: 0, isClosed: false });
    const dispatchAfter = (type, delayMs) =>
      clock.after(delayMs, () => socket.dispatchEvent(new Event(type)));
    socket.send = () => socket.isStalled || dispatchAfter('message', harness.replyDelayMs);
    socket.close = () => {
      socket.isClosed = true;
    };
    if (harness.serverMode !== 'unresponsive' && readyState === 0)
      dispatchAfter(harness.serverMode === 'available' ? 'open' : 'close', harness.replyDelayMs);
    harness.sockets.push(socket);
    return socket;
  }
  const events = {
    onOpen() {
      harness.openCount++;
      reconnectingSocket.send('hello');
    },
    onMessage() {
      harness.lastReceivedAtMs = clock.now();
    },
    onIdle: () => reconnectingSocket.send('ping'),
    onDisconnect() {},
  };
  const reconnectingSocket = new ReconnectingSocket(createSocket, events, clock, createSeededRandom(1));
  reconnectingSocket.startConnection(createSocket(initialReadyState));
  await clock.advance(5_000);
  return Object.assign(harness, {
    reconnectingSocket,
    getOpenSockets: () => harness.sockets.filter(({ isClosed }) => !isClosed),
  });
}

it('replaces an unresponsive socket within 3 s', async () => {
  const harness = await createHarness();
  expect(harness.sockets).toHaveLength(1);
  harness.sockets[0].isStalled = true;
  await harness.clock.advance(3_000);
  expect([harness.openCount, harness.getOpenSockets()]).toEqual([2, [harness.sockets[1]]]);
});

it.each([
  ['uses an initial socket that is already open', WebSocket.OPEN, 1],
  ['replaces an initial socket that is already closed', WebSocket.CLOSED, 2],
])('%s', async (_, readyState, expectedSocketCount) => {
  const harness = await createHarness(readyState);
  expect([harness.openCount, harness.sockets.length, harness.getOpenSockets()]).toEqual([
    1,
    expectedSocketCount,
    [harness.sockets.at(-1)],
  ]);
});

it('keeps a socket whose replies take 2.5 s', async () => {
  const harness = await createHarness();
  harness.replyDelayMs = 2_500;
  await harness.clock.advance(60_000);
  expect([harness.openCount, harness.sockets[0].isClosed]).toEqual([1, false]);
});

it.each(['refusing', 'unresponsive'])(
  'retries with backoff while the server is %s, one socket at a time',
  async (serverMode) => {
    const harness = await createHarness();
    harness.serverMode = serverMode;
    harness.sockets[0].dispatchEvent(new Event('close'));
    await harness.clock.advance(3_600_000);
    expect(harness.sockets.length).toBeLessThan(3_600);
    expect(harness.getOpenSockets().length).toBeLessThanOrEqual(1);
    harness.serverMode = 'available';
    await harness.clock.advance(serverMode === 'refusing' ? 2_010 : 8_010);
    expect(harness.openCount).toBe(2);

    const closePromise = harness.reconnectingSocket.close();
    await harness.clock.advance(60_000);
    await closePromise;
    expect(harness.getOpenSockets()).toEqual([]);
  },
);
