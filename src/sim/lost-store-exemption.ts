import type { RequestResult } from '../protocol/arbiter-replies.ts';
import type { BudgetPool } from '../protocol/budget-pool.ts';
import { patchMethod } from './patch.ts';
import type { ShardDirectory } from './shard-directory.ts';
import type { Simulation } from './simulation.ts';

/**
 * Computes the one exemption from P1. If no member that restores the pool within the grace period had seen its last
 * version, the units that were issued in the missing versions can be issued again. A member that obtained its lease
 * in a missing version is unknown to the arbiter, and can also have received any number of units from its peers.
 * `onVersionsLost` is called with the number of affected units, which is Infinity in that case.
 */
export function trackLostVersions(simulation: Simulation, onVersionsLost: (units: number) => void): void {
  if (simulation.shardDirectory) trackLostShards(simulation, simulation.shardDirectory, onVersionsLost);
  else trackLostIssues(simulation, onVersionsLost);
}

/**
 * Units also move between the pools of shards, so an outdated pool can affect any number. A pool that nobody restores
 * affects none, because its units return as those of a member that has disappeared.
 */
function trackLostShards(
  simulation: Simulation,
  { storedPools }: ShardDirectory,
  onVersionsLost: (units: number) => void,
): void {
  let lostPools = new Map<string, BudgetPool>();
  patchMethod(simulation, 'stopServer', (stopServer) => (shouldEraseStore) => {
    if (shouldEraseStore) lostPools = new Map([...storedPools, ...lostPools]);
    stopServer.call(simulation, shouldEraseStore);
  });
  const restoredVersions = new Map<string, number>();
  simulation.arbiterReplies.on((_tab, request, { result }) => {
    if (!result || lostPools.size === 0) return;
    if (request.op === 'restore-budget') {
      for (const [key, { version }] of storedPools) restoredVersions.set(key, version);
    } else if (request.op === 'sync-budget') {
      const isOutdated = (key: string): boolean =>
        (restoredVersions.get(key) ?? 0) > 0 && restoredVersions.get(key) !== lostPools.get(key)?.version;
      if (restoredVersions.keys().some(isOutdated)) onVersionsLost(Number.POSITIVE_INFINITY);
      else if (lostPools.keys().some((key) => !restoredVersions.get(key))) onVersionsLost(0);
      lostPools = new Map();
      restoredVersions.clear();
    }
  });
}

function trackLostIssues(simulation: Simulation, onVersionsLost: (units: number) => void): void {
  let issues: { version: number; units: number }[] = [];
  const appliedExchanges = new Set<string>();
  let eraId: string | undefined;
  let lastVersion = 0;
  let restoredVersion = 0;
  let restoredLossCount = 0;
  simulation.arbiterReplies.on((tab, request, { result }) => {
    if (request.op === 'restore-budget' && result) {
      if (restoredLossCount !== simulation.storeLossCount) restoredVersion = 0;
      restoredLossCount = simulation.storeLossCount;
      restoredVersion = Math.max(restoredVersion, request.state.pool.version);
    }
    const { pool } = (result ?? {}) as Partial<RequestResult<'sync-budget'>>;
    if (!pool) return;
    // The pool takes the id of the new era when it is first used, which is after the grace period.
    if (pool.version > lastVersion && pool.eraId !== (eraId ?? pool.eraId)) {
      const missingIssues = issues.filter(({ version }) => version > restoredVersion);
      if (restoredVersion < lastVersion)
        onVersionsLost(missingIssues.reduce((sum, { units }) => sum + units, 0));
      issues = [];
    }
    if (pool.version > lastVersion) ({ eraId, version: lastVersion } = pool);
    if (request.op !== 'sync-budget' || !request.holder?.exchange) return;
    const { holder: reply } = result as RequestResult<'sync-budget'>;
    const exchangeKey = `${request.recoveredId ?? tab.id} ${request.holder.sequence}`;
    if (!reply || appliedExchanges.has(exchangeKey)) return;
    appliedExchanges.add(exchangeKey);
    const units = request.holder.exchange.kind === 'join' ? Number.POSITIVE_INFINITY : reply.grantedUnits;
    issues.push({ version: pool.version, units });
  });
}
