import { SHARD_MEMBERS_MAX } from '../arbiter/shards/shard-assignment.ts';
import { DEFAULT_TUNING, type Tuning } from '../budget/model/tuning.ts';
import { BudgetWorkload } from './budget-workload.ts';
import { DecisionsWorkload } from './decision-workload.ts';
import { Device } from './disk.ts';
import { FAULT_INJECTORS, type FaultContext, type FaultInjector } from './faults.ts';
import { KeyWorkload } from './key-workload.ts';
import { LimitWorkload } from './limit-workload.ts';
import { ShardDirectory } from './shard-directory.ts';
import { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';
import type { Workload } from './workload.ts';

const FAULT_PHASE_MS = 9000;
const SHARD_MOVE_PROBABILITY = 0.08;
const STARTUP_TIMEOUT_MS = 20_000;

export interface SeedOutcome {
  /** Empty if every invariant held. */
  violations: string[];
  /** The number of admissions, grants and terms. A positive value shows that the run was not vacuous. */
  operationCount: number;
  /** Timestamped faults, joins and terminations. */
  eventLog: string[];
}

/** Whether `seed` runs `LimitWorkload`. It runs alone, because the monitors of `BudgetWorkload` assume one budget. */
export function isLimitSeed(seed: number): boolean {
  return seed % 8 === 7;
}

export function isKeySeed(seed: number): boolean {
  return seed % 16 === 11;
}

/** Whether the room of `seed` has shards of one to three members, between which members move. */
export function isShardSeed(seed: number): boolean {
  return seed % 5 === 3;
}

function createWorkloads(simulation: Simulation): Workload[] {
  if (isKeySeed(simulation.seed))
    return [simulation.seed % 32 < 16 ? new KeyWorkload(simulation) : new LimitWorkload(simulation, true)];
  if (isLimitSeed(simulation.seed)) return [new LimitWorkload(simulation)];
  return [new DecisionsWorkload(simulation), new BudgetWorkload(simulation)];
}

/** Runs the workloads under the fault schedule of `seed`, then clears the faults and checks convergence and liveness. */
export async function simulateSeed(seed: number, faultInjectors = FAULT_INJECTORS): Promise<SeedOutcome> {
  const simulation = await Simulation.create(seed);
  const { clock, tabs, violations } = simulation;
  if (isShardSeed(seed))
    simulation.shardDirectory = new ShardDirectory(simulation, simulation.drawInteger(1, 2));
  const { shardDirectory } = simulation;
  const workloads = createWorkloads(simulation);
  for (const workload of workloads) await workload.prepareRoom?.();
  const devices = Array.from({ length: simulation.drawInteger(2, 3) }, () => new Device());
  const targetTabCount = simulation.drawInteger(3, 4);
  const eventLog: string[] = [];
  const logEvent = (description: string): void =>
    void eventLog.push(`${Math.round(clock.now())} ms: ${description}`);
  const memberIdsByDevice = new Map<Device, string[]>();
  const replacementDevices = new Map<Device, Device>();
  const resolveDevice = (device: Device): Device => {
    const replacementDevice = replacementDevices.get(device);
    return replacementDevice ? resolveDevice(replacementDevice) : device;
  };
  let scheduledTabCount = 0;
  if (simulation.drawBoolean(0.5)) simulation.clockDriftMax = 0.01;
  if (simulation.drawBoolean(0.25)) {
    simulation.tuning = drawTuning(simulation);
    logEvent(`tuning ${JSON.stringify(simulation.tuning)}`);
  }

  const reportStorageLoss = (memberIds: string[], haveStopped: boolean): void => {
    for (const workload of workloads) workload.onStorageLoss?.(memberIds, haveStopped);
  };
  const listTabs = (device: Device): Tab[] => [...tabs].filter((tab) => tab.device === device);
  const openTab = async (device: Device): Promise<void> => {
    const joinPromise = simulation.openTab(device);
    const tab = [...tabs].at(-1) as Tab;
    tab.terminations.on(() => {
      logEvent(`${tab.id} terminated`);
      if (tab.id && replacementDevices.has(device)) reportStorageLoss([tab.id], true);
      else if (tab.id) memberIdsByDevice.getOrInsert(device, []).push(tab.id);
      const wasLastOnDevice = listTabs(device).length === 0;
      if (wasLastOnDevice || tabs.size + scheduledTabCount < targetTabCount)
        faultContext.scheduleTabOpen(device);
    });
    if (!(await joinPromise.catch(() => undefined))) return;
    logEvent(`${tab.id} joined on device ${devices.indexOf(device)}`);
    await Promise.all(workloads.map((workload) => workload.addTab(tab)));
  };
  const faultContext: FaultContext = {
    simulation,
    devices,
    scheduleTabOpen(device) {
      scheduledTabCount++;
      clock.after(simulation.pickItem([20, 300, 1500]) as number, () => {
        scheduledTabCount--;
        void openTab(resolveDevice(device));
      });
    },
    eraseDevice(device) {
      const runningIds = listTabs(device).flatMap(({ id }) => id || []);
      reportStorageLoss([...(memberIdsByDevice.get(device) ?? []), ...runningIds], false);
      device.eraseRecords();
    },
    replaceDevice(device, isGraceful) {
      const replacementDevice = new Device();
      devices[devices.indexOf(device)] = replacementDevice;
      replacementDevices.set(device, replacementDevice);
      const runningTabs = listTabs(device);
      const stoppedIds = memberIdsByDevice.get(device) ?? [];
      reportStorageLoss(
        stoppedIds.filter((id) => !runningTabs.some((tab) => tab.id === id)),
        true,
      );
      for (const tab of runningTabs) {
        if (isGraceful && tab.isRunning) void tab.leave();
        else tab.crash();
      }
    },
  };
  await simulation.runUntilSettled(
    Promise.all(
      Array.from({ length: targetTabCount }, (_, index) =>
        openTab(devices[index % devices.length] as Device),
      ),
    ),
  );

  const cleanupCallbacks: (() => void)[] = [];
  const faultProbability = simulation.pickItem([0.04, 0.1, 0.2]) as number;
  for (const endMs = clock.now() + FAULT_PHASE_MS; clock.now() < endMs && violations.length === 0; ) {
    const tab = simulation.pickItem(tabs);
    if (tab?.isRunning) simulation.pickItem(workloads)?.runRandomAction(tab);
    if (tab && shardDirectory && simulation.drawBoolean(SHARD_MOVE_PROBABILITY)) {
      const shardId = simulation.drawInteger(0, 2);
      logEvent(`${tab.id} moved to shard ${shardId}`);
      shardDirectory.moveMember(tab.id, shardId);
    }
    if (tab && simulation.drawBoolean(faultProbability)) {
      const [faultName, injectFault] = simulation.pickItem(Object.entries(faultInjectors)) as [
        string,
        FaultInjector,
      ];
      const durationMs = simulation.pickItem([200, 2000, 6500]) as number;
      logEvent(`${faultName} (${tab.id}, ${durationMs} ms)`);
      const clearFault = injectFault(faultContext, tab);
      if (clearFault) cleanupCallbacks.push(clearFault, clock.after(durationMs, clearFault));
    }
    await clock.advance(simulation.pickItem([1, 20, 100, 250]) as number);
  }

  logEvent('all faults cleared');
  for (const runCleanup of cleanupCallbacks) runCleanup();
  if (shardDirectory && simulation.drawBoolean(0.3)) shardDirectory.balanceShards(SHARD_MEMBERS_MAX);
  for (const workload of workloads) workload.onFaultsCleared?.();
  const areAllTabsRunning = (): boolean =>
    scheduledTabCount === 0 && tabs.values().every(({ isRunning }) => isRunning);
  simulation.checkInvariant(
    await simulation.advanceUntil(areAllTabsRunning, STARTUP_TIMEOUT_MS, 100),
    () => `A tab did not finish joining or leaving within ${STARTUP_TIMEOUT_MS} ms.`,
  );
  let operationCount = 0;
  for (const workload of workloads)
    if (violations.length === 0) operationCount += await workload.runFinalChecks();
  for (const { id, cluster } of tabs)
    simulation.checkInvariant(!cluster?.snapshot().droppedFrames, () => `${id} dropped a valid frame.`);
  return { violations, operationCount, eventLog };
}

/** Scales each durability and publishing parameter by an independent random factor. */
function drawTuning(simulation: Simulation): Tuning {
  const scaleValue = (value: number): number => value * (simulation.pickItem([0.1, 0.5, 1, 3]) as number);
  const { headroomMs, rateSpanMsMin, ceilingIdleMs, writeDelayMsMax, publishIntervals } = DEFAULT_TUNING;
  const scaleInterval = ({ minMs, perPairMs }: Tuning['publishIntervals']['low']) => ({
    minMs: scaleValue(minMs),
    perPairMs: scaleValue(perPairMs),
  });
  return {
    ...DEFAULT_TUNING,
    headroomMs: scaleValue(headroomMs),
    rateSpanMsMin: scaleValue(rateSpanMsMin),
    ceilingIdleMs: scaleValue(ceilingIdleMs),
    writeDelayMsMax: scaleValue(writeDelayMsMax),
    publishIntervals: {
      high: scaleInterval(publishIntervals.high),
      contended: scaleInterval(publishIntervals.contended),
      low: scaleInterval(publishIntervals.low),
    },
    heartbeatLagFactor: scaleValue(DEFAULT_TUNING.heartbeatLagFactor),
  };
}
