import { expect, test } from 'vitest';
import {
  createStaticCluster,
  createThreeNodeCluster,
  recordPartitionEvents,
  spendUnits,
} from '../node/testing/cluster.ts';

test('a partitioned peer becomes unresponsive and then lost, and retains its units', async () => {
  const { clock, network, a } = createThreeNodeCluster();
  const events = recordPartitionEvents(a, clock);
  await clock.advance(1100);
  network.partition([['b']]);
  await clock.advance(20_000);
  expect([[...a.unreachable], a.ledger.holdings('root', 'b')]).toEqual([['b'], 100]);
  expect(a.boundMetrics('root')).toEqual({
    configuredWorstCase: 3010,
    currentBound: 210,
    observedDeviation: 0,
  });
  network.heal();
  await clock.advance(1000);
  network.partition([['b']]);
  await clock.advance(2000);
  expect(events.map(([type]) => type)).toEqual([
    'PeerUnresponsive',
    'PeerLost',
    'PeerRecovered',
    'PeerUnresponsive',
  ]);
  expect(events[0][2] - 1100).toBeLessThan(1600);
});

test('the heartbeat interval adapts to activity, with no partition event', async () => {
  const { clock, network, nodes, startNode } = createStaticCluster({
    mint: Object.fromEntries([...'abcdefgh'].map((id) => [id, 1000])),
  });
  const events = Object.values(nodes).map((node) => recordPartitionEvents(node, clock));
  for (let round = 0; round < 8; round++) {
    await clock.advance(9000 + 230 * round);
    if (round % 2) spendUnits(nodes.a, 1);
    else events.push(recordPartitionEvents(startNode(`new${round}`), clock));
  }
  await clock.advance(10_000);
  const { frames } = network.traffic();
  await clock.advance(20_000);
  expect([events.flat(), network.traffic().frames - frames]).toEqual([[], 12 * 11 * 8]);
});
