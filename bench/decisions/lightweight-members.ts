/**
 * Lightweight members for server load tests: each has a socket, an agent and a client, but no budgets or
 * WebRTC.
 */
import { WebSocket } from 'ws';
import { systemClock as clock } from '../../src/base/clock.ts';
import { DecisionClient } from '../../src/client/decisions/decisions-client.ts';
import { DecisionAgent } from '../../src/member/arbiter-client/agent.ts';
import { openNetwork } from '../../src/network/network.ts';
import { deriveRoomKeys } from '../../src/protocol/room-keys.ts';
import {
  measureDurationMs,
  type RateSummary,
  sleep,
  summarizeLatencies,
  waitUntil,
} from '../harness/measure.ts';

const SLOT_COUNT = 100;
const { random } = Math;
const clients: DecisionClient[] = [];
const expiredClients = new Set<DecisionClient>();

/** Each member claims slots and is a candidate in an election, so each renews a stored lease. */
export async function populateRoom(url: string, secret: string, memberCount: number): Promise<void> {
  const room = await deriveRoomKeys(secret);
  const openPromises = Array.from({ length: memberCount }, (_, index) => {
    const self = `member${index}`;
    const network = openNetwork({
      localId: self,
      epoch: 1,
      roomKeys: room,
      rendezvousOptions: { url, WebSocket },
      clock,
      random,
    });
    const client: DecisionClient = new DecisionClient({
      clock,
      room,
      sendCommand: (command) => agent.handleCommand(command),
    });
    const emit = client.handleEvent.bind(client);
    const agent = new DecisionAgent({ epoch: 1, transport: network.arbiter, clock, random, emitEvent: emit });
    client.slots(SLOT_COUNT);
    client.elect('x', {}, () => {});
    client.onSlotsChange(() => client.slots(SLOT_COUNT) ?? expiredClients.add(client));
    clients.push(client);
    return new Promise<void>((resolve) => network.arbiter.onOpen(resolve));
  });
  await Promise.all(openPromises);
}

export function waitForSlotAssignments(): Promise<void> {
  return waitUntil('slot assignments', () => clients.every((client) => client.slots(SLOT_COUNT)), {
    everyMs: 100,
  });
}

/** Acquires a lock on a random member every 5 ms, and measures the time until its routine starts. */
export async function measureLockLatency(
  durationMs: number,
): Promise<RateSummary & { activeLeaseCount: number }> {
  const waitsMs: number[] = [];
  const calls: Promise<unknown>[] = [];
  for (const endMs = performance.now() + durationMs; performance.now() < endMs; await sleep(5)) {
    const client = clients[Math.floor(random() * clients.length)] as DecisionClient;
    calls.push(measureDurationMs(() => client.lock('x', () => {})).then((ms) => waitsMs.push(ms)));
  }
  await Promise.all(calls);
  return {
    ...summarizeLatencies(waitsMs, durationMs),
    activeLeaseCount: clients.length - expiredClients.size,
  };
}
