import { execFile } from 'node:child_process';
import { createHmac } from 'node:crypto';
import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it, onTestFinished, vi } from 'vitest';
import { decodeEnvelope, encodeEnvelope } from '../src/protocol/signaling-messages.ts';
import { startServer } from './server.ts';
import {
  createRoom,
  createTempDirectory,
  joinMember,
  joinRawMember,
  readMetric,
  startTestServer,
  waitUntil,
} from './testing/harness.ts';

it('serves the console with its content security policy, /healthz and /metrics, and rejects other requests', async () => {
  const appDir = createTempDirectory();
  writeFileSync(join(appDir, 'index.html'), '<p>console');
  const server = await startTestServer({ appDir });
  await joinMember(server, await createRoom(), 'a');
  const pageResponse = await fetch(server.url);
  expect(await pageResponse.text()).toBe('<p>console');
  expect(pageResponse.headers.get('content-security-policy')).toContain("default-src 'self'");
  const getStatusCode = async (path, init) => (await fetch(server.url + path, init)).status;
  const paths = ['/healthz', '/heddle.json', '/signal', '/missing', '/%00', '/%E0%A4%A'];
  expect(await Promise.all(paths.map((path) => getStatusCode(path)))).toEqual([200, 200, 426, 404, 404, 404]);
  expect(await getStatusCode('/', { method: 'POST' })).toBe(405);
  expect([await readMetric(server, 'members'), await readMetric(server, 'rooms')]).toEqual([1, 1]);
});

it('serves the mounted middleware instead of the console, and closes it', async () => {
  const closeApp = vi.fn();
  const server = await startTestServer({
    mount: async () => ({ handle: (_, response) => response.end('dev'), close: closeApp }),
  });
  expect(await (await fetch(server.url)).text()).toBe('dev');
  expect((await joinMember(server, await createRoom(), 'a')).getStatus().state).toBe('open');
  await server.close();
  expect(closeApp).toHaveBeenCalledOnce();
});

it('relays only ciphertext, which a member without the secret can neither forge nor reflect', async () => {
  const [server, room] = await Promise.all([startTestServer(), createRoom()]);
  const { socket, packets } = await joinRawMember(server, room, 'ticket-only');
  const { seam } = await joinMember(server, room, 'a');
  const receivedFrames = [];
  seam.onFrame((_, frame) => receivedFrames.push(frame));
  seam.send('ticket-only', Buffer.from('plaintext message'));
  await waitUntil(() => packets).toHaveLength(1);
  expect(packets[0].includes('plaintext message')).toBe(false);
  socket.send(packets[0]);
  socket.send(encodeEnvelope(decodeEnvelope(packets[0]).address, Buffer.from('\0\x01x')));
  await waitUntil(seam.dropped).toBe(2);
  expect(receivedFrames).toEqual([]);
});

it('isolates rooms, and does not accept the logged room id as a ticket', async () => {
  const [server, room, otherRoom] = await Promise.all([startTestServer(), createRoom(), createRoom()]);
  const memberA = await joinMember(server, room, 'a');
  expect((await joinMember(server, otherRoom, 'b')).seam.peers()).toEqual([]);
  expect((await joinRawMember(server, { ticket: room.id }, 'c')).messages[0].type).toBe('refused');
  expect((await joinRawMember(server, { ticket: room.id.repeat(2) }, 'd')).messages[0].cards).toEqual([]);
  expect(memberA.seam.peers()).toEqual([]);
});

it('rejects a duplicate of a connected member and a different wire version, each with an error', async () => {
  const [server, room] = await Promise.all([startTestServer(), createRoom()]);
  const originalMember = await joinMember(server, room, 'a', { epoch: 2 });
  for (const epoch of [1, 2]) {
    expect((await joinMember(server, room, 'a', { epoch })).getStatus().fault.code).toBe('identity-copied');
  }
  expect(originalMember.getStatus().state).toBe('open');
  const newerVersionMember = await joinRawMember(server, room, 'b', { wire: 99, card: 'of another shape' });
  expect(newerVersionMember.messages).toMatchObject([
    { code: 'wire-version', message: expect.stringContaining('99') },
  ]);
  expect(await newerVersionMember.closeCode).toBe(1008);
});

it('lets a member replace its stale connection without notifying other members', async () => {
  const [server, room] = await Promise.all([startTestServer(), createRoom()]);
  const staleConnection = await joinRawMember(server, room, 'a');
  const otherMember = await joinRawMember(server, room, 'b');
  await joinRawMember(server, room, 'a', { card: staleConnection.card, serial: 1 });
  expect(await staleConnection.closeCode).toBe(1001);
  await joinRawMember(server, room, 'c');
  await waitUntil(() => otherMember.messages.map(({ type }) => type)).toEqual(['welcome', 'joined']);
  expect(otherMember.messages[1].card.member).toBe('c');
});

it('shuts down gracefully, and members reconnect to a new server on the same port', async () => {
  const [server, room] = await Promise.all([startTestServer(), createRoom()]);
  const [memberA, memberB] = [await joinMember(server, room, 'a'), await joinMember(server, room, 'b')];
  const rawMember = await joinRawMember(server, await createRoom(), 'c');
  const reconnectPromise = new Promise(memberA.arbiter.onOpen);
  await server.close();
  expect(await rawMember.closeCode).toBe(1001);
  await waitUntil(() => memberA.getStatus().fault?.code).toBe('arbiter-unreachable');
  expect([memberA.seam.peers(), memberA.seam.route('b')]).toEqual([['b'], 'none']);
  await startTestServer({ port: server.port });
  await reconnectPromise;
  await waitUntil(() => [memberA.seam.route('b'), memberB.seam.route('a')]).toEqual(['relayed', 'relayed']);
});

it('offers no ICE server by default, and TURN credentials that expire and are renewed', async () => {
  const room = await createRoom();
  expect((await joinRawMember(await startTestServer(), room, 'a')).messages[0].iceServers).toEqual([]);
  const turn = { urls: ['turn:127.0.0.1:3478'], secret: 'shared', ttlSeconds: 1 };
  const { messages } = await joinRawMember(
    await startTestServer({ stunUrls: ['stun:127.0.0.1:3478'], turn }),
    room,
    'a',
  );
  const [stun, { username, credential }] = messages[0].iceServers;
  expect(stun).toEqual({ urls: ['stun:127.0.0.1:3478'] });
  expect(credential).toBe(createHmac('sha1', 'shared').update(username).digest('base64'));
  expect(Number.parseInt(username, 10) * 1000).toBeLessThanOrEqual(Date.now() + 2_000);
  await waitUntil(() => messages.at(-1).iceServers[1].username).not.toBe(username);
});

it('serves HTTPS from a self-signed certificate that it reuses, and from the tls.cert and tls.key files', async () => {
  const [dataDir, room] = [createTempDirectory(), await createRoom()];
  const path = join(dataDir, 'tls', 'self-signed.pem');
  await (await startTestServer({ dataDir, tls: 'self-signed' })).close();
  expect(statSync(path).mode & 0o077).toBe(0);
  const socketOptions = { ca: readFileSync(path) };
  for (const settings of [{ dataDir, tls: 'self-signed' }, { tls: { cert: path, key: path } }]) {
    const server = await startTestServer(settings);
    expect(server.signalingUrl).toMatch(/^wss:/);
    expect((await joinRawMember(server, room, 'a', { socketOptions })).messages[0].type).toBe('welcome');
  }
});

it('logs JSON lines that contain no secret', async () => {
  const stderrSpy = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  onTestFinished(() => stderrSpy.mockRestore());
  const turn = { urls: ['turn:127.0.0.1'], secret: 'turn-secret' };
  const [server, room] = await Promise.all([
    startTestServer({ logLevel: 'debug', token: 'right-token', turn }),
    createRoom(),
  ]);
  for (const token of ['right-token', 'wrong-token']) await joinRawMember(server, room, token[0], { token });
  await server.close();
  const logEntries = stderrSpy.mock.calls.map(([line]) => JSON.parse(line));
  expect(logEntries).toContainEqual(expect.objectContaining({ msg: 'member joined', room: room.id }));
  expect(logEntries).toContainEqual(expect.objectContaining({ reason: 'unauthorized' }));
  for (const secret of ['-token', 'turn-secret', room.ticket])
    expect(JSON.stringify(logEntries)).not.toContain(secret);
});

it.each([
  [{ prot: 1 }, /no option "prot"/],
  [{ port: 70_000 }, /port/],
  [{ token: '' }, /token/],
  [{ origins: ['example.com'] }, /origins such as https:/],
  [{ limits: { member: 3 } }, /no option "member"/],
  [{ stunUrls: ['example.com'] }, /stun:example.com/],
  [{ trustProxy: ['everyone'] }, /trustProxy/],
  [{ tls: { cert: 'missing.pem', key: 'missing.pem' } }, /certificate cannot be used.*missing.pem/],
])('rejects the options %j', (options, expectedMessage) =>
  expect(startServer({ port: 0, dataDir: createTempDirectory(), ...options })).rejects.toThrow(
    expectedMessage,
  ),
);

it('leaves no open handle after a failed start, or after the server and directly connected members close', async () => {
  const { port } = await startTestServer();
  const childPath = join(import.meta.dirname, 'testing', 'shutdown-child.ts');
  const childResult = promisify(execFile)(process.execPath, [childPath, createTempDirectory(), port], {
    timeout: 50_000,
  });
  expect((await childResult).stdout).toBe('EADDRINUSE\ndirect\n');
});
