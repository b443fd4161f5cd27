import { openRoom } from '../src/sim/testing/room.ts';
import type { Bench } from './harness/bench.ts';

const PEER_COUNTS = [8, 32, 128];
const SPENDER_COUNT = 4;

/** Uses simulated bytes and time, so the results are independent of the host. */
export default async function (bench: Bench): Promise<void> {
  for (const peerCount of PEER_COUNTS) {
    const { simulation, clock, tabs, startLoad, partitionTabs } = await openRoom(
      peerCount,
      { units: 1_000_000_000 },
      { joinsConcurrently: true },
    );
    const recordMetric = (description: string, value: number, unit: string): void =>
      bench.recordMetric({ label: `Simulator, ${peerCount} peers: ${description}`, value, unit });
    const measureBytesPerPeer = async (durationMs: number): Promise<number> => {
      const { bytes } = simulation.network.traffic();
      await clock.advance(durationMs);
      return ((simulation.network.traffic().bytes - bytes) * 1000) / durationMs / peerCount;
    };
    const measureUnderLoad = async (jobMs: number): Promise<number> => {
      const stopFunctions = tabs
        .slice(0, SPENDER_COUNT)
        .map((tab) => startLoad(tab, 'default', { concurrency: 4, jobMs }));
      const rate = await measureBytesPerPeer(peerCount > 32 ? 8000 : 4000);
      for (const stopLoad of stopFunctions) stopLoad();
      return rate;
    };
    await clock.advance(peerCount * 150);
    recordMetric('sent by each, idle', await measureBytesPerPeer(8000), 'B/s');
    recordMetric('sent by each, at 400 admissions a second', await measureUnderLoad(40), 'B/s');
    recordMetric('sent by each, at 8,000 admissions a second', await measureUnderLoad(2), 'B/s');

    partitionTabs(...tabs.filter((_, index) => index % 2));
    await measureUnderLoad(40);
    // Ending the partition just after a heartbeat round is the worst case: peers detect it only at the next
    // round.
    await simulation.runUntilSettled(
      new Promise((resolve) => tabs[0].member.multiplexer.heartbeatTicks.on(resolve)),
    );
    await clock.advance(20);
    simulation.healNetwork();
    const reconnectedAtMs = clock.now();
    const getChargedUnits = (tab): number =>
      tab.member.budgets.findScheduler('api').account.ledger.sumRows((row) => row.chargedUnits);
    if (!(await simulation.advanceUntil(() => new Set(tabs.map(getChargedUnits)).size === 1, 60_000, 20))) {
      throw new Error(`The ledgers of ${peerCount} peers did not converge within 60,000 ms.`);
    }
    recordMetric('longest time to converge after a two-way partition', clock.now() - reconnectedAtMs, 'ms');
  }
}
