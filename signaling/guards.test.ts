import { expect, it } from 'vitest';
import { getMemberAddress, MESSAGE_BYTES_MAX } from '../src/protocol/rendezvous.ts';
import { encodeEnvelope } from '../src/protocol/signaling-messages.ts';
import { createClientKeyResolver, isOriginAllowed } from './access.ts';
import {
  createRoom,
  joinMember,
  joinRawMember,
  openRawSocket,
  readMetric,
  startTestServer,
  waitUntil,
} from './testing/harness.ts';

const PING_MESSAGE = JSON.stringify({ type: 'ping' });

/** Resolves to the HTTP status code of a WebSocket handshake with `socketOptions`. */
const getHandshakeStatus = (server, socketOptions) =>
  openRawSocket(server, socketOptions).then(
    () => 101,
    ({ message }) => Number(message.slice(-3)),
  );

it.each([
  [undefined, 'heddle.test', true],
  ['http://localhost:3000', 'heddle.test', true],
  ['http://[::1]:3000', 'heddle.test', true],
  ['https://listed.test', 'heddle.test', true],
  ['https://heddle.test', 'heddle.test', true],
  ['http://192.168.1.5:5173', '192.168.1.5:5173', true],
  ['http://192.168.1.6:5173', '192.168.1.5:5173', false],
  ['http://rebound.test:5173', 'rebound.test:5173', false],
  ['http://localhost.other.test', 'localhost:5173', false],
  ['https://other.test', 'heddle.test', false],
  ['null', 'localhost:5173', false],
])('the origin %s at the host %s is allowed: %s', (origin, host, expected) => {
  expect(isOriginAllowed({ origin, host }, ['https://listed.test'])).toBe(expected);
});

it('normalizes the configured origins and checks the handshake against them', async () => {
  const server = await startTestServer({ origins: ['https://App.test:443/'] });
  expect(await getHandshakeStatus(server, { origin: 'https://app.test' })).toBe(101);
  expect(await getHandshakeStatus(server, { origin: 'https://other.test' })).toBe(403);
});

it('trusts X-Forwarded-For only from a trusted proxy, and counts an IPv6 /64 as one client', () => {
  const createProxiedRequest = (forwardedFor) => ({
    headers: { 'x-forwarded-for': forwardedFor },
    socket: { remoteAddress: '::ffff:127.0.0.1' },
  });
  expect(createClientKeyResolver([])(createProxiedRequest('192.0.2.1'))).toBe('127.0.0.1');
  expect(createClientKeyResolver(['loopback'])(createProxiedRequest('198.51.100.1, 192.0.2.1'))).toBe(
    '192.0.2.1',
  );
  expect(createClientKeyResolver(['loopback'])(createProxiedRequest('2001:db8:1:2:3:4:5:6'))).toBe(
    '2001:db8:1:2::/64',
  );
});

it('requires the token from members and for /metrics, and blocks only the client with repeated failures', async () => {
  const limits = { failedAuthsPerMinute: 3 };
  const [server, room] = await Promise.all([
    startTestServer({ token: 'right', limits, trustProxy: ['loopback'] }),
    createRoom(),
  ]);
  const getMetricsStatus = async (headers) => (await fetch(`${server.url}/metrics`, { headers })).status;
  expect((await joinMember(server, room, 'a')).getStatus().fault.code).toBe('unauthorized');
  expect([await getMetricsStatus(), await getMetricsStatus({ authorization: 'Bearer right' })]).toEqual([
    401, 200,
  ]);

  const socketOptions = { headers: { 'x-forwarded-for': '192.0.2.1' } };
  for (let index = 0; index < 3; index++) {
    expect((await joinRawMember(server, room, 'b', { token: 'wrong', socketOptions })).messages[0].code).toBe(
      'unauthorized',
    );
  }
  await waitUntil(() => getHandshakeStatus(server, socketOptions)).toBe(429);
  expect(
    (await joinMember(server, room, 'c', { rendezvousOptions: { token: 'right' } })).getStatus().state,
  ).toBe('open');
});

it.each([
  [{ connectionsPerMinute: 2 }, 429],
  [{ connectionsPerAddress: 2 }, 429],
  [{ connections: 2 }, 503],
])('rejects connections over the limit %j', async (limits, expectedStatus) => {
  const server = await startTestServer({ limits });
  expect([await getHandshakeStatus(server), await getHandshakeStatus(server)]).toEqual([101, 101]);
  await waitUntil(() => getHandshakeStatus(server)).toBe(expectedStatus);
});

it('rejects members and rooms over their limits, and accepts a room after another is released', async () => {
  const [server, room, otherRoom] = await Promise.all([
    startTestServer({ limits: { members: 1, rooms: 1 } }),
    createRoom(),
    createRoom(),
  ]);
  const memberA = await joinMember(server, room, 'a');
  expect((await joinMember(server, room, 'b')).getStatus().fault.code).toBe('room-full');
  expect((await joinMember(server, otherRoom, 'b')).getStatus().fault.code).toBe('limit-exceeded');
  await memberA.close();
  await waitUntil(() => readMetric(server, 'rooms')).toBe(0);
  expect((await joinMember(server, otherRoom, 'b')).getStatus().state).toBe('open');
});

it('drops and counts malformed messages, and closes on one that is too large', async () => {
  const [server, room] = await Promise.all([startTestServer(), createRoom()]);
  const { socket, messages, closeCode } = await joinRawMember(server, room, 'a');
  const malformedMessages = [
    '{',
    'null',
    '{"type":"other"}',
    '{"type":"arbiter","body":7}',
    Buffer.of(255),
    Buffer.of(),
  ];
  for (const message of [...malformedMessages, PING_MESSAGE]) socket.send(message);
  await waitUntil(() => messages.at(-1).type).toBe('pong');
  expect(await readMetric(server, 'dropped_total{reason="malformed"}')).toBe(malformedMessages.length);
  socket.send(Buffer.alloc(MESSAGE_BYTES_MAX + 1));
  expect(await closeCode).toBe(1009);
});

it('drops and counts an oversized message before sending it to the server', async () => {
  const network = await joinMember(await startTestServer(), await createRoom(), 'a');
  network.arbiter.send('é'.repeat(MESSAGE_BYTES_MAX / 2));
  expect(network.seam.dropped()).toBe(1);
});

it('throttles a member that exceeds bytesPerSecond, without dropping messages', async () => {
  const [server, room] = await Promise.all([
    startTestServer({ limits: { bytesPerSecond: 200_000 } }),
    createRoom(),
  ]);
  const { socket, messages } = await joinRawMember(server, room, 'a');
  const startMs = performance.now();
  for (let index = 0; index < 60; index++) socket.send(PING_MESSAGE.padEnd(10_000));
  await waitUntil(() => messages).toHaveLength(61);
  expect(performance.now() - startMs).toBeGreaterThan(900);
});

/** Relays packets to a member with a paused socket until the server drops one for `backlog`. */
async function fillReceiverBacklog(limits) {
  const [server, room] = await Promise.all([startTestServer({ limits }), createRoom()]);
  const [slowReceiver, sender] = [
    await joinRawMember(server, room, 'slow'),
    await joinRawMember(server, room, 'sender'),
  ];
  slowReceiver.socket.pause();
  const envelope = encodeEnvelope(getMemberAddress(slowReceiver.card), new Uint8Array(250_000));
  await waitUntil(() => {
    for (let index = 0; index < 8; index++) sender.socket.send(envelope);
    return readMetric(server, 'dropped_total{reason="backlog"}');
  }).toBeGreaterThan(0);
  return { server, slowReceiver };
}

it('bounds the backlog of a member that does not read, and disconnects it above backlogBytes', async () => {
  const { server, slowReceiver } = await fillReceiverBacklog({ backlogBytes: 1_000_000 });
  expect(await readMetric(server, 'backlog_bytes')).toBeLessThanOrEqual(500_000);
  expect(await readMetric(server, 'members')).toBe(2);
  await waitUntil(() => {
    for (let index = 0; index < 2_000; index++) slowReceiver.socket.ping(Buffer.alloc(125));
    return readMetric(server, 'members');
  }).toBe(1);
  expect(await readMetric(server, 'refusals_total{reason="slow"}')).toBe(1);
});

it('disconnects the member with the largest backlog when the sum exceeds totalBacklogBytes', async () => {
  const { server } = await fillReceiverBacklog({ backlogBytes: 2_000_000, totalBacklogBytes: 100_000 });
  await waitUntil(() => readMetric(server, 'refusals_total{reason="slow"}')).toBe(1);
  await waitUntil(() => readMetric(server, 'members')).toBe(1);
});
