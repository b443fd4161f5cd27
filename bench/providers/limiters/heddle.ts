import type { BudgetSpec } from '../../../src/protocol/budget-types.ts';
import { loadHeddle, loadLlm } from '../../harness/load-build.ts';
import { waitUntil } from '../../harness/measure.ts';
import { getEnforcedRequestLimit } from '../provider.ts';
import type { QuotaSpec } from '../quotas.ts';
import type { Scenario } from '../scenarios.ts';
import { PROCESS_COUNT } from '../workload.ts';
import type { Limiter, LimiterOptions } from './limiter.ts';

/** The fraction of each limit that is reserved for chat calls, in a workload that has them. */
const CHAT_RESERVED_FRACTION = 0.2;

/** Declares a limit as the provider documents it. `marginMs` keeps its default. */
function createBudgetSpec(
  { algorithm, units, windowMs }: QuotaSpec,
  { workload, timeZone }: Scenario,
): BudgetSpec {
  if (timeZone) return { units, resetEvery: 'day', timeZone };
  return {
    units,
    renewAfterMs: windowMs,
    countFrom: 'start',
    ...(algorithm === 'token-bucket' && { algorithm }),
    ...(workload.chatIntervalMs && {
      lanes: { chat: { weight: 9, reserved: Math.round(units * CHAT_RESERVED_FRACTION) }, batch: 1 },
    }),
  };
}

export async function openHeddle({
  scenario,
  sharedId,
  signalingUrl,
  dataDir,
}: LimiterOptions): Promise<Limiter> {
  const [{ joinCluster }, { estimateTokens, readTokenUsage }] = await Promise.all([loadHeddle(), loadLlm()]);
  const { provider, workload } = scenario;
  const cluster = await joinCluster({ room: sharedId, signaling: signalingUrl, dataDir });
  const requests = await cluster.budget('requests', {
    ...createBudgetSpec(provider.requests, scenario),
    ...(provider.enforcementPeriodMs && { burst: getEnforcedRequestLimit(provider).units }),
  });
  const tokens =
    provider.tokens && (await cluster.budget('tokens', createBudgetSpec(provider.tokens, scenario)));
  await waitUntil(
    'the other processes to join',
    () => cluster.peers().filter(({ state }) => state === 'alive').length === PROCESS_COUNT - 1,
    { everyMs: 100 },
  );
  return {
    getFetch(callLane) {
      const lane = workload.chatIntervalMs ? callLane : 'default';
      return cluster.wrapFetch([
        { budget: requests, lane },
        ...(tokens ? [{ budget: tokens, lane, cost: estimateTokens, getUsage: readTokenUsage }] : []),
      ]);
    },
  };
}
