// Every directory, server, process and socket that these functions create is released when the test finishes.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text as readText } from 'node:stream/consumers';
import { expect, onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import { systemClock } from '../../src/base/clock.ts';
import { generateRandomId } from '../../src/base/random.ts';
import { openNetwork } from '../../src/network/network.ts';
import { deriveRoomKeys } from '../../src/protocol/room-keys.ts';
import { WIRE_VERSION } from '../../src/seam/seam.ts';
import { startServer } from '../server.ts';

const CLI_PATH = join(import.meta.dirname, '..', 'cli', 'main.ts');

/** Polls `readValue` until the chained matcher passes. */
export const waitUntil = (readValue, timeoutMs = 20_000) =>
  expect.poll(readValue, { interval: 5, timeout: timeoutMs });

export function createTempDirectory() {
  const path = mkdtempSync(join(tmpdir(), 'heddle-server-'));
  onTestFinished(() => rmSync(path, { recursive: true, force: true }));
  return path;
}

export async function startTestServer(options = {}) {
  const server = await startServer({ port: 0, dataDir: createTempDirectory(), graceMs: 0, ...options });
  onTestFinished(server.close);
  return server;
}

/** Runs `heddle serve` with `args` in a child process. `commandPrefix` is a program that must exec it. */
export function spawnServer(args, commandPrefix = []) {
  const [program, ...programArgs] = [...commandPrefix, process.execPath, CLI_PATH, 'serve', ...args];
  const child = spawn(program, [...programArgs, '--port', '0']);
  onTestFinished(() => child.kill('SIGKILL'));
  const exitResult = Promise.all([once(child, 'exit'), readText(child.stderr)]).then(
    ([[exitCode, signal], stderr]) => ({ exitCode, signal, stderr }),
  );
  const listenResult = once(child.stdout, 'data').then(([chunk]) => {
    const { host } = new URL(String(chunk).match(/http:\S+/)[0]);
    return { url: `http://${host}`, signalingUrl: `ws://${host}/signal` };
  });
  /** `startup` resolves to the server's URLs, or to `exitResult` if the process exits before it listens. */
  return { child, exitResult, startup: Promise.race([listenResult, exitResult]) };
}

export const createRoom = () => deriveRoomKeys(randomUUID());

export function connectMember({ signalingUrl }, room, self, { rendezvousOptions, ...options } = {}) {
  const network = openNetwork({
    localId: self,
    epoch: 1,
    roomKeys: room,
    rendezvousOptions: { url: signalingUrl, WebSocket, ...rendezvousOptions },
    clock: systemClock,
    random: Math.random,
    ...options,
  });
  onTestFinished(network.close);
  return network;
}

/** Calls `connectMember`, then waits until the server accepts or rejects the member. */
export async function joinMember(...args) {
  const network = connectMember(...args);
  await waitUntil(() => network.getStatus().state).not.toBe('connecting');
  return network;
}

/** Sends frames from `sender` until `receiver` receives one. */
export async function expectDelivery(sender, receiver, timeoutMs = undefined) {
  let frameCount = 0;
  receiver.seam.onFrame(() => frameCount++);
  await waitUntil(() => {
    sender.seam.send(receiver.seam.self, Uint8Array.of(1));
    return frameCount;
  }, timeoutMs).toBeGreaterThan(0);
}

/** Opens a WebSocket that records JSON `messages` and binary `packets`. Rejects if the handshake fails. */
export async function openRawSocket({ signalingUrl }, socketOptions = {}) {
  const socket = new WebSocket(signalingUrl, socketOptions);
  const messages = [];
  const packets = [];
  socket.on('message', (data, isBinary) => (isBinary ? packets.push(data) : messages.push(JSON.parse(data))));
  const closeCode = new Promise((resolve) => socket.on('close', resolve));
  onTestFinished(() => socket.terminate());
  await once(socket, 'open');
  socket.on('error', () => {});
  return { socket, messages, packets, closeCode };
}

/** Calls `openRawSocket`, sends a `hello` with `helloFields`, and waits for the reply or the close. */
export async function joinRawMember(server, room, member, { socketOptions, ...helloFields } = {}) {
  const rawSocket = await openRawSocket(server, socketOptions);
  const card = { member, epoch: 1, boot: generateRandomId(Math.random), webrtc: false };
  const hello = { type: 'hello', wire: WIRE_VERSION, ticket: room.ticket, card, serial: 0, ...helloFields };
  rawSocket.socket.send(JSON.stringify(hello));
  await Promise.race([once(rawSocket.socket, 'message'), rawSocket.closeCode]);
  return { ...rawSocket, card };
}

export async function readMetric({ url }, metricName) {
  const lines = (await (await fetch(`${url}/metrics`)).text()).split('\n');
  return Number(lines.find((line) => line.startsWith(`heddle_${metricName} `))?.split(' ')[1] ?? 0);
}

export async function getHealthStatus({ url }) {
  return (await fetch(`${url}/healthz`)).status;
}
