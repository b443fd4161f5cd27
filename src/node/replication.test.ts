import { expect, test } from 'vitest';
import {
  createDemand,
  createEdge,
  createStaticCluster,
  createThreeNodeCluster,
  serializeLedger,
  spendUnits,
} from './testing/cluster.ts';

test('rows and demand propagate through an intermediate peer', async () => {
  const { clock, network, a, c } = createThreeNodeCluster();
  network.cut('a', 'c');
  network.cut('c', 'a');
  spendUnits(a, 30);
  a.transfer('c', 20);
  a.advertise('leaf', createDemand(15));
  await clock.advance(3000);
  expect([c.schedule('root'), c.ledger.holdings('leaf', 'c'), c.ledger.edge('leaf').spent]).toEqual([
    2, 15, 30,
  ]);
  await clock.advance(3000);
  expect(serializeLedger(a.ledger)).toEqual(serializeLedger(c.ledger));
});

test('demand expires after demandTtlMs, and a restart replaces it', async () => {
  const { clock, startNode, a, b, c } = createThreeNodeCluster({ config: { demandTtlMs: 1000 } });
  c.advertise('leaf', createDemand(10));
  await clock.advance(1100);
  expect(b.schedule('root')).toBe(0);
  for (const units of [10, 20, 30]) c.advertise('leaf', createDemand(units));
  await clock.advance(100);
  c.dispose();
  startNode('c', 2).advertise('leaf', createDemand(5));
  await clock.advance(100);
  a.schedule('root');
  expect(a.ledger.holdings('leaf', 'a')).toBe(5);
});

test.each([1, 2])('a node restarted in epoch %i restores its charges from its peers', async (epoch) => {
  const { clock, startNode, a, b } = createThreeNodeCluster();
  spendUnits(a, 40);
  await clock.advance(100);
  a.dispose();
  const restartedNode = startNode('a', epoch);
  await clock.advance(2000);
  spendUnits(restartedNode, 10);
  await clock.advance(100);
  expect([restartedNode.ledger.holdings('root', 'a'), b.ledger.holdings('root', 'a')]).toEqual([50, 50]);
});

test('a restarted node uses no units until a peer has returned its row', async () => {
  const { clock, network, startNode, a } = createThreeNodeCluster();
  spendUnits(a, 40);
  a.transfer('b', 50);
  await clock.advance(100);
  a.dispose();
  network.partition([['a']]);
  const restartedNode = startNode('a', 2);
  await clock.advance(5000);
  restartedNode.advertise('leaf', createDemand(100));
  const trySpendUnits = () => [restartedNode.schedule('root'), restartedNode.reserve('leaf', 10) !== null];
  expect([...trySpendUnits(), restartedNode.transfer('b', 1)]).toEqual([0, false, false]);
  network.heal();
  await clock.advance(2000);
  expect([...trySpendUnits(), restartedNode.reserve('leaf', 1)]).toEqual([1, true, null]);
});

test('nodes that all start above epoch 1 can spend after they synchronize', async () => {
  const { clock, startNode, nodes } = createThreeNodeCluster();
  for (const node of Object.values(nodes)) node.dispose();
  await clock.advance(100);
  const [a] = ['a', 'b', 'c'].map((id) => startNode(id, 7));
  await clock.advance(1000);
  spendUnits(a, 100);
  expect(a.ledger.edge('leaf').spent).toBe(100);
});

test('a restarted node with no peers can spend immediately', () => {
  const { startNode, a } = createStaticCluster({ mint: { a: 100 } });
  a.dispose();
  const restartedNode = startNode('a', 2);
  spendUnits(restartedNode, 10);
  expect(restartedNode.ledger.edge('leaf').spent).toBe(10);
});

test('units that were delegated across a retired edge can be released', async () => {
  const { clock, network, a, b } = createThreeNodeCluster();
  network.partition([['a']]);
  b.close('leaf');
  expect(b.retire('leaf')).toBe(true);
  a.advertise('leaf', createDemand(30));
  a.schedule('root');
  network.heal();
  await clock.advance(1000);
  expect([a.reserve('leaf', 1), a.release('leaf', 30), a.ledger.validate()]).toEqual([null, true, []]);
});

test('concurrent activations of one edge do not count service twice', async () => {
  const { clock, network, a, b } = createThreeNodeCluster({ quantum: 1 });
  a.prepare(createEdge('root', 'late'));
  await clock.advance(100);
  network.partition([['a']]);
  spendUnits(b, 60);
  for (const node of [a, b]) {
    node.activate('late');
    spendUnits(node, 10, 'late');
  }
  network.heal();
  await clock.advance(1000);
  expect(
    [a, b].map((node) => node.ledger.topology.getOrCreateEdge('late').baseService.approximation),
  ).toEqual([0, 0]);
});

test('the fairness deviation after a partition stays within currentBound', async () => {
  const { clock, network, a, b } = createThreeNodeCluster({
    topology: [createEdge('root', 'x', 3), createEdge('root', 'y')],
  });
  await clock.advance(100);
  const { currentBound } = a.boundMetrics('root');
  network.partition([['a']]);
  for (const [node, lane] of [
    [a, 'x'],
    [b, 'y'],
  ]) {
    node.advertise(lane, createDemand(1000));
    node.schedule('root');
  }
  network.heal();
  await clock.advance(1000);
  expect(a.boundMetrics('root').observedDeviation).toBe(50);
  expect(currentBound).toBe(210);
});
