import type { BudgetSpec, JoinOptions } from '../../src/platform/node/index.ts';
import { loadHeddle } from '../harness/load-build.ts';
import { sleep } from '../harness/measure.ts';

/**
 * Joins `memberCount` members. Each requests `perSecond` admissions in one batch per second, round-robin over
 * the leaf lanes.
 */
export async function startMembers(
  options: JoinOptions,
  spec: BudgetSpec,
  memberCount: number,
  perSecond: number,
): Promise<void> {
  const { joinCluster } = await loadHeddle();
  const batchSenders: (() => void)[] = [];
  while (batchSenders.length < memberCount) {
    const budget = await (await joinCluster(options)).budget('load', spec);
    const lanes = budget.snapshot().lanes.filter(({ leaf }) => leaf);
    let laneIndex = 0;
    batchSenders.push(() => {
      for (let requestCount = 0; requestCount < perSecond; requestCount++)
        budget.run(lanes[laneIndex++ % lanes.length].lane, () => {});
    });
  }
  for (const sendBatch of batchSenders) {
    setInterval(sendBatch, 1_000);
    await sleep(1_000 / memberCount);
  }
}
