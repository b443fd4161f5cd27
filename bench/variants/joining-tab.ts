import { WebrtcProvider } from 'y-webrtc';
import { Doc } from 'yjs';
import type { BudgetSpec } from '../../src/protocol/budget-types.ts';
import type { JoinOptions } from '../../src/protocol/client-types.ts';
import { sleep, waitUntil } from '../harness/measure.ts';
import { budget, countAlivePeers, joinRoom } from './page.ts';

export * from './page.ts';

/** Milliseconds from the join call to each stage of synchronization. */
export interface JoinTimings {
  /** The joining member has every member's state, received from any of them. */
  stateMs: number;
  /** It has also received a message from each member. */
  syncedMs: number;
  /** It also has a direct link to each member. */
  directMs: number;
}

async function measureJoinStages(
  variantName: string,
  startMs: number,
  stages: Record<keyof JoinTimings, () => boolean>,
): Promise<JoinTimings> {
  const timings = { stateMs: 0, syncedMs: 0, directMs: 0 };
  for (const stage of ['stateMs', 'syncedMs', 'directMs'] as const) {
    await waitUntil(`${stage} of ${variantName}`, stages[stage], { everyMs: 2, withinMs: 5_000 });
    timings[stage] = performance.now() - startMs;
  }
  return timings;
}

/** Joins a room in which each of `memberCount` members has charged one unit, and measures the join. */
export async function measureHeddleJoin(
  options: JoinOptions,
  spec: BudgetSpec,
  memberCount: number,
): Promise<JoinTimings> {
  const startMs = performance.now();
  await joinRoom(options, spec);
  return measureJoinStages('Heddle', startMs, {
    stateMs: () => budget.snapshot().charged === memberCount,
    syncedMs: () => countAlivePeers() === memberCount,
    directMs: () => countAlivePeers('direct') === memberCount,
  });
}

let provider: WebrtcProvider;

/** Joins with a `password`, for parity with Heddle's encrypted signaling. */
export function joinYjs(signaling: string, room: string, shouldWrite: boolean): void {
  const doc = new Doc();
  if (shouldWrite) doc.getMap('rows').set(`${doc.clientID}`, 1);
  const peerOpts = { config: { iceServers: [] } };
  provider = new WebrtcProvider('bench', doc, { signaling: [signaling], password: room, peerOpts });
}

export function measureYjsJoin(signaling: string, room: string, memberCount: number): Promise<JoinTimings> {
  const startMs = performance.now();
  joinYjs(signaling, room, false);
  const isSynced = (): boolean =>
    [...(provider.room?.webrtcConns.values() ?? [])].filter((link) => link.synced).length === memberCount;
  return measureJoinStages('y-webrtc', startMs, {
    stateMs: () => provider.doc.getMap('rows').size === memberCount,
    syncedMs: isSynced,
    directMs: isSynced,
  });
}

export async function leaveYjs(): Promise<void> {
  provider.destroy();
  // The provider closes its connections only after `provider.key` resolves.
  await provider.key;
  await sleep(100);
}
