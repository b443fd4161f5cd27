import type { Bench, RemoteCall } from './harness/bench.ts';
import { startLoadBalancer } from './harness/load-balancer.ts';
import { countExcessCalls, getMedian, sleep, waitUntil } from './harness/measure.ts';
import { readTransmittedBytes } from './harness/network-counters.ts';
import type { Admission, describeMembers, RoomOptions } from './members/host.ts';

const PROCESS_COUNT = 4;
const SMALL_ROOM_SIZE = 16;
const LARGE_ROOM_SIZE = 256;
const BUDGET_SPEC = { units: 1000, renewAfterMs: 1000, lanes: { heavy: 3, light: 1 } };
const LOAD_MS = 20_000;
const IDLE_MS = 10_000;
const JOIN_COUNT = 5;

type MemberInfo = ReturnType<typeof describeMembers>[0];
/** Returns the lane in which a member is busy, or undefined if it is idle. */
type LaneSelector = (member: MemberInfo, index: number) => string | undefined;

/** A room of real Node members, behind a load balancer and two server instances that share Redis. */
class Fleet {
  readonly admittedAtMs: number[] = [];
  private readonly hosts: RemoteCall[];
  private readonly options: RoomOptions;

  constructor(bench: Bench, port: number) {
    const signaling = `ws://localhost:${port}/signal`;
    this.hosts = Array.from(
      { length: PROCESS_COUNT },
      () => bench.forkModule(new URL('./members/host.ts', import.meta.url)).call,
    );
    this.options = {
      signaling,
      room: bench.createRoomSecret(),
      spec: BUDGET_SPEC,
    };
  }

  listMembers(): Promise<MemberInfo[][]> {
    return Promise.all(this.hosts.map((call) => call('describeMembers')));
  }

  /** Grows the room to `memberCount`, and measures the costs of a member in it. */
  async measureRoom(memberCount: number): Promise<{ linkCount: number; idleBytes: number; joinMs: number }> {
    const { hosts, options } = this;
    await Promise.all(hosts.map((call) => call('addMembers', options, memberCount / PROCESS_COUNT)));
    const areLinksDirect = async (): Promise<boolean> =>
      (await this.listMembers()).flat().every((member) => member.directLinkCount === member.linkCount);
    await waitUntil('direct links', areLinksDirect, { everyMs: 1000, withinMs: 120_000 });
    await sleep(IDLE_MS);
    const startBytes = readTransmittedBytes() ?? Number.NaN;
    await sleep(IDLE_MS);
    const idleBytes = ((readTransmittedBytes() ?? Number.NaN) - startBytes) / memberCount / (IDLE_MS / 1000);
    const linkCount = Math.max(...(await this.listMembers()).flat().map((member) => member.linkCount));
    return { linkCount, idleBytes, joinMs: await this.measureJoin() };
  }

  /** Returns the admissions within `durationMs`, with their times counted from its start. */
  async runLoad(
    selectLane: LaneSelector,
    durationMs: number,
    startAtMs = Date.now() + 500,
  ): Promise<Admission[]> {
    const lanesByHost = (await this.listMembers()).map((members, hostIndex) =>
      members.map((member, index) => selectLane(member, index * PROCESS_COUNT + hostIndex)),
    );
    const results = await Promise.all(
      this.hosts.map((call, index) => call('runMembers', lanesByHost[index], startAtMs, durationMs)),
    );
    const admissions: Admission[] = results.flat().sort((left, right) => left.atMs - right.atMs);
    this.admittedAtMs.push(...admissions.map(({ atMs }) => atMs));
    return admissions
      .map(({ lane, atMs }) => ({ lane, atMs: atMs - startAtMs }))
      .filter(({ atMs }) => atMs < durationMs);
  }

  private async measureJoin(): Promise<number> {
    const joinTimesMs: number[] = [];
    while (joinTimesMs.length < JOIN_COUNT) {
      joinTimesMs.push(await this.hosts[0]?.('measureJoin', this.options, 'heavy'));
      await sleep(500);
    }
    return getMedian(joinTimesMs);
  }
}

function getUsedPercent(admissions: readonly Admission[], durationMs: number): number {
  return (100 * admissions.length * BUDGET_SPEC.renewAfterMs) / (BUDGET_SPEC.units * durationMs);
}

/** The time at which one window first contains nine tenths of the units. */
function findWakeTimeMs(admissions: readonly Admission[]): number {
  const count = 0.9 * BUDGET_SPEC.units;
  const isWindowFull = ({ atMs }: Admission, index: number): boolean =>
    atMs - (admissions[index - count + 1]?.atMs ?? Number.NEGATIVE_INFINITY) <= BUDGET_SPEC.renewAfterMs;
  return admissions.find(isWindowFull)?.atMs ?? Number.POSITIVE_INFINITY;
}

export default async function (bench: Bench): Promise<void> {
  const { url: redisUrl } = await bench.startRedis();
  const servers = await Promise.all([0, 1].map(() => bench.startServer('--redis', redisUrl)));
  const ports = servers.map(({ port }) => port);
  const fleet = new Fleet(bench, await startLoadBalancer(ports));
  const label = `${LARGE_ROOM_SIZE} Node members`;
  const recordUsage = (description: string, admissions: Admission[]): void =>
    bench.recordMetric({
      label: `${label}, ${description}: quota used`,
      value: getUsedPercent(admissions, LOAD_MS),
      unit: '%',
      atLeast: 90,
    });

  const smallRoom = await fleet.measureRoom(SMALL_ROOM_SIZE);
  const largeRoom = await fleet.measureRoom(LARGE_ROOM_SIZE);
  for (const [field, description, unit] of [
    ['linkCount', 'most links of a member', 'links'],
    ['idleBytes', 'idle traffic of a member', 'B/s'],
    ['joinMs', 'from joinCluster to the first admission', 'ms'],
  ] as const) {
    if (Number.isNaN(largeRoom[field])) continue;
    const baseline = `${Math.round(smallRoom[field])} ${unit} in a room of ${SMALL_ROOM_SIZE}`;
    bench.recordMetric({
      label: `${label}: ${description} (${baseline})`,
      value: largeRoom[field],
      unit,
      atMost: 2 * smallRoom[field],
    });
  }

  const startAtMs = Date.now() + 500;
  const [firstAdmissions, wakeAdmissions] = await Promise.all([
    fleet.runLoad((_, index) => (index === 0 ? 'heavy' : undefined), LOAD_MS, startAtMs),
    fleet.runLoad(
      (_, index) => (index === LARGE_ROOM_SIZE - 1 ? 'light' : undefined),
      LOAD_MS / 4,
      startAtMs + LOAD_MS,
    ),
  ]);
  recordUsage('one busy', firstAdmissions);
  bench.recordMetric({
    label: `${label}: one wakes as that one stops, until it uses 90% of a window`,
    value: findWakeTimeMs(wakeAdmissions),
    unit: 'ms',
    atMost: 2000,
  });

  // The heavy lane is in a third of the shards, and shares those with the light one.
  const selectLane: LaneSelector = ({ shardId }, index) =>
    shardId % 3 === 0 && index % 2 === 0 ? 'heavy' : 'light';
  const admissions = await fleet.runLoad(selectLane, LOAD_MS);
  const heavyPercent = (100 * admissions.filter(({ lane }) => lane === 'heavy').length) / admissions.length;
  recordUsage('all busy', admissions);
  bench.recordMetric({
    label: `${label}, all busy: error in a 3:1 share across shards`,
    value: Math.abs(heavyPercent - 75),
    unit: 'points',
    atMost: 3,
  });

  const killTimer = sleep(LOAD_MS / 4).then(() => {
    ports.pop();
    process.kill(servers[1]?.pid as number, 'SIGKILL');
  });
  recordUsage(
    'all busy while one of two server instances is killed',
    await fleet.runLoad(selectLane, LOAD_MS),
  );
  await killTimer;
  await sleep(BUDGET_SPEC.renewAfterMs);
  const finalAdmissions = await fleet.runLoad((_, index) => (index === 0 ? 'heavy' : undefined), LOAD_MS / 4);
  const peakCount = Math.max(
    ...finalAdmissions.map(
      ({ atMs }, index) =>
        index + 1 - finalAdmissions.findIndex((other) => other.atMs > atMs - BUDGET_SPEC.renewAfterMs),
    ),
  );
  bench.recordMetric({
    label: `${label}: units that one member then uses in a window`,
    value: peakCount,
    unit: '',
    atLeast: BUDGET_SPEC.units,
  });
  bench.recordMetric({
    label: `${label}: calls over the limit`,
    value: countExcessCalls(fleet.admittedAtMs, BUDGET_SPEC),
    unit: '',
    atMost: 0,
  });
}
