import { sleep } from '../../base/clock.ts';
import { AdmissionAuditor } from '../admission-auditor.ts';
import { Device } from '../disk.ts';
import { ShardDirectory } from '../shard-directory.ts';
import { Simulation } from '../simulation.ts';

/** Opens an idle room of `memberCount` members that have opened `spec`. Each has its own device, unless `sharesDevice`. */
export async function openRoom(
  memberCount,
  spec,
  { seed = 1, sharesDevice = false, recover = 'automatic', joinsConcurrently = false, shardSize = 0 } = {},
) {
  const simulation = await Simulation.create(seed);
  const { clock } = simulation;
  if (shardSize > 0) simulation.shardDirectory = new ShardDirectory(simulation, shardSize);
  const sharedDevice = new Device();
  const openTab = async (device = sharesDevice ? sharedDevice : new Device()) => {
    const tab = await simulation.openTab(device, recover);
    tab.api = await tab.cluster.budget('api', spec);
    return tab;
  };
  const joinRoom = (device) => simulation.runUntilSettled(openTab(device));
  const tabs = joinsConcurrently
    ? await simulation.runUntilSettled(Promise.all(Array.from({ length: memberCount }, () => openTab())))
    : [];
  while (tabs.length < memberCount) tabs.push(await joinRoom());
  await clock.advance(1500);
  const auditor = new AdmissionAuditor(simulation, spec.units, spec.renewAfterMs);
  const admittedJobs = [];

  /** Starts `concurrency` request loops, whose admissions `auditor` records. Returns a function that stops them. */
  const startLoad = (tab, lane, { concurrency = 16, jobMs = 3, cost = 1 } = {}) => {
    const abortController = new AbortController();
    const runJob = async () => {
      const settleJob = auditor.recordAdmission(cost);
      const unsubscribe = tab.terminations.on(() => settleJob(cost));
      const heldMs = jobMs * (0.5 + simulation.random());
      admittedJobs.push({ lane, tab, cost, heldMs });
      await sleep(tab.clock, heldMs);
      unsubscribe();
      settleJob(cost);
    };
    const runJobLoop = async () => {
      for (;;) await tab.api.run(lane, runJob, { cost, signal: abortController.signal });
    };
    for (let loopCount = 0; loopCount < concurrency; loopCount++) runJobLoop().catch(noop);
    return () => abortController.abort();
  };

  /** Advances the clock by `durationMs`, and returns statistics of the jobs admitted in that interval. */
  const measureAdmissions = async (durationMs) => {
    admittedJobs.length = 0;
    await clock.advance(durationMs);
    const sumCosts = (jobs) => jobs.reduce((sum, { cost }) => sum + cost, 0);
    const totalUnits = sumCosts(admittedJobs);
    const shareByLane = Object.fromEntries(admittedJobs.map(({ lane }) => [lane, 0]));
    for (const { lane, cost } of admittedJobs) shareByLane[lane] += cost / totalUnits;
    const occupiedUnitMs = admittedJobs.reduce(
      (sum, { cost, heldMs }) => sum + cost * (spec.renewAfterMs || heldMs),
      0,
    );
    const unitsByTab = tabs.map((tab) => sumCosts(admittedJobs.filter((job) => job.tab === tab)));
    return { totalUnits, utilization: occupiedUnitMs / durationMs / spec.units, shareByLane, unitsByTab };
  };
  const partitionTabs = (...isolatedTabs) => {
    for (const tab of isolatedTabs) tab.partitionIndex = 1;
    simulation.applyPartitions();
  };
  return { simulation, clock, tabs, joinRoom, auditor, startLoad, measureAdmissions, partitionTabs };
}

export function trackPromise(promise) {
  const outcome = { state: 'pending' };
  promise.then(
    (value) => Object.assign(outcome, { state: 'resolved', value }),
    (error) => Object.assign(outcome, { state: error.code ?? 'rejected', error }),
  );
  return outcome;
}

/** The number of joins in a churn test. `npm run test:long` sets 10,000. */
export const CHURN_COUNT = Number(process.env.CHURN_COUNT ?? 1500);
export const noop = () => {};
export const getWaitReasons = (tab) => tab.api.snapshot().waiting.map(({ reason }) => reason);
export const getFreeUnitsByMember = (tab) =>
  tab.api
    .snapshot()
    .members.map(({ free }) => free)
    .sort((left, right) => left - right);

/** Like `openRoom`, with `leaseMs: Infinity`: members hold all units, spread them equally and never lose them. */
export function openUnleasedRoom(memberCount, spec, options = {}) {
  return openRoom(memberCount, { ...spec, leaseMs: Number.POSITIVE_INFINITY }, options);
}
