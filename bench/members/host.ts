/** Many Node members in one process. Each has its own connection and links, and no disk, because all would share one. */
import { getPriority, setPriority } from 'node:os';
import type { BudgetSpec } from '../../src/protocol/budget-types.ts';
import type { Budget, Cluster, JoinOptions } from '../../src/protocol/client-types.ts';
import { loadHeddle } from '../harness/load-build.ts';
import { measureDurationMs, runLoad } from '../harness/measure.ts';

// In production the servers do not share their cores with the members.
setPriority(getPriority() + 10);
const { joinCluster } = await loadHeddle();
const CALLS_IN_FLIGHT = 4;

export type RoomOptions = JoinOptions & { spec: BudgetSpec };
export interface Admission {
  atMs: number;
  lane: string;
}

const members: { cluster: Cluster; budget: Budget }[] = [];

async function joinRoom({ spec, ...options }: RoomOptions): Promise<(typeof members)[0]> {
  const cluster = await joinCluster({ ...options, dataDir: null });
  return { cluster, budget: await cluster.budget('bench', spec) };
}

export async function addMembers(options: RoomOptions, memberCount: number): Promise<void> {
  while (members.length < memberCount) members.push(await joinRoom(options));
}

/** The time from `joinCluster` to the first admission of a member, which then leaves. */
export async function measureJoin(options: RoomOptions, lane: string): Promise<number> {
  let member: (typeof members)[0] | undefined;
  const joinMs = await measureDurationMs(async () => {
    member = await joinRoom(options);
    await member.budget.run(lane, () => {});
  });
  await member?.cluster.leave();
  return joinMs;
}

export function describeMembers(): { shardId: number; linkCount: number; directLinkCount: number }[] {
  return members.map(({ cluster }) => {
    const { shardId, peers } = cluster.snapshot();
    const links = peers.filter(({ link }) => link !== 'none');
    return {
      shardId,
      linkCount: links.length,
      directLinkCount: links.filter(({ link }) => link === 'direct').length,
    };
  });
}

/** Saturates the budget from member `index` in `lanes[index]`, if that is defined. Waiting calls are aborted at the end. */
export async function runMembers(
  lanes: (string | undefined)[],
  startAtMs: number,
  durationMs: number,
): Promise<Admission[]> {
  const admissions: Admission[] = [];
  const loads = members.map(({ budget }, index) => {
    const lane = lanes[index];
    const signal = AbortSignal.timeout(Math.max(0, startAtMs + durationMs - Date.now()));
    const runCall = (): Promise<unknown> =>
      budget
        .run(lane as string, () => admissions.push({ atMs: Date.now(), lane: lane as string }), { signal })
        .catch((error) => signal.aborted || Promise.reject(error));
    return lane && runLoad(runCall, { inFlight: CALLS_IN_FLIGHT, startAtMs, durationMs });
  });
  await Promise.all(loads);
  return admissions;
}
