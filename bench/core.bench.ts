import { RateLimiterMemory } from 'rate-limiter-flexible';
import type { Bench } from './harness/bench.ts';
import { loadCore } from './harness/load-build.ts';
import { interleaveRuns, measureDurationMs, type RateSummary, runLoad } from './harness/measure.ts';
import { compareRates } from './variants/rooms.ts';

const { createManualClock, createMemoryNetwork, heddleStatic } = await loadCore();

const BATCH_SIZE = 10_000;
const UNITS_PER_LEAF = 1_000_000_000;

/** Returns the edges of a tree in pre-order. `fanOut[depth]` is the child count of each node at that depth. */
function buildTreeEdges(
  fanOut: number[],
  parent = 'root',
): { id: string; parent: string; child: string; leaves: number }[] {
  const [childCount = 0, ...childFanOut] = fanOut;
  return Array.from({ length: childCount }, (_, index) => `${parent}.${index}`).flatMap((child) => [
    { id: `→${child}`, parent, child, leaves: childFanOut.reduce((a, b) => a * b, 1) },
    ...buildTreeEdges(childFanOut, child),
  ]);
}

function createCluster(fanOut: number[], peerCount: number, quantum: number) {
  const clock = createManualClock();
  const network = createMemoryNetwork({ clock, seed: 1 });
  const edges = buildTreeEdges(fanOut);
  const ids = Array.from({ length: peerCount }, (_, index) => `peer${index}`);
  const startNode = (self: string) =>
    heddleStatic({
      seam: network.join(self),
      self,
      root: 'root',
      clock,
      epoch: 1,
      mint: Object.fromEntries(ids.map((id) => [id, 1000 * UNITS_PER_LEAF])),
      topology: edges.map(({ id, parent, child }, index) => ({ id, parent, child, weight: 1 + (index % 3) })),
      config: { policy: { quantum }, maxHoldingsPerPeer: 1000 * UNITS_PER_LEAF },
    });
  return { clock, edges, ids, start: startNode };
}

/**
 * Measures throughput in batches, because reading the clock costs as much as one call, and latency in single
 * calls.
 */
async function measureBatchRate(
  runBatch: (callCount: number) => unknown,
  onBatchEnd: (elapsedMs: number) => unknown,
): Promise<RateSummary> {
  const { perSecond } = await runLoad(
    async () => onBatchEnd(await measureDurationMs(() => runBatch(BATCH_SIZE))),
    { durationMs: 250 },
  );
  return { ...(await runLoad(() => runBatch(1), { durationMs: 20 })), perSecond: perSecond * BATCH_SIZE };
}

/**
 * Creates a node whose ledger has holdings of every peer in every leaf, and returns a round-robin spending
 * benchmark.
 */
async function createSpendBenchmark(
  fanOut: number[],
  peerCount: number,
): Promise<() => Promise<RateSummary>> {
  const { clock, edges, ids, start: startNode } = createCluster(fanOut, peerCount, 1000 * UNITS_PER_LEAF);
  const leaves = edges.filter((edge) => edge.leaves === 1).map(({ child }) => child);
  const node = startNode('peer0');
  for (const [index, id] of ids.entries()) {
    const peer = index === 0 ? node : startNode(id);
    await clock.advance(200);
    for (const edge of edges) {
      const units = edge.leaves * UNITS_PER_LEAF;
      peer.advertise(edge.id, { targetOutstanding: (index + 1) * units, maximumUsefulGrant: units });
    }
    for (const parent of new Set(edges.map((edge) => edge.parent))) peer.schedule(parent);
    await clock.advance(200);
    if (!leaves.every((leaf) => node.ledger.holdings(leaf, id) === UNITS_PER_LEAF))
      throw new Error(`Expected ${id} to hold ${UNITS_PER_LEAF} units in every leaf.`);
    if (peer !== node) peer.dispose();
  }
  let leafIndex = 0;
  const spendUnits = (callCount: number): void => {
    for (let call = 0; call < callCount; call++) {
      const id = node.reserve(leaves[leafIndex++ % leaves.length], 1);
      if (id === null) throw new Error('reserve returned null for a cost of 1 in a funded leaf.');
      node.complete(id, 1);
    }
  };
  // Advances the manual clock by the elapsed real time, so that the measurement includes replication.
  return () => measureBatchRate(spendUnits, (elapsedMs) => clock.advance(elapsedMs));
}

function createFlexibleBenchmark(): () => Promise<RateSummary> {
  const limiter = new RateLimiterMemory({ points: 1000 * UNITS_PER_LEAF, duration: 60 });
  const keys = ['a', 'b', 'c', 'd'];
  const consumePoints = async (callCount: number): Promise<void> => {
    for (let call = 0; call < callCount; call++) await limiter.consume(keys[call % keys.length]);
  };
  return () => measureBatchRate(consumePoints, () => {});
}

function createScheduleBenchmark(siblingCount: number): () => { microseconds: number } {
  const grantsPerCall = 4000;
  const { edges, start: startNode } = createCluster([siblingCount], 1, 1);
  const node = startNode('peer0');
  let targetOutstanding = 0;
  return () => {
    let elapsedMs = 0;
    let grantCount = 0;
    while (elapsedMs < 100) {
      targetOutstanding += grantsPerCall / siblingCount;
      for (const { id } of edges) node.advertise(id, { targetOutstanding, maximumUsefulGrant: 1 });
      const startMs = performance.now();
      grantCount += node.schedule('root');
      elapsedMs += performance.now() - startMs;
    }
    return { microseconds: (1000 * elapsedMs) / grantCount };
  };
}

export default async function (bench: Bench): Promise<void> {
  const { small, large, peer } = await interleaveRuns({
    small: await createSpendBenchmark([4], 1),
    large: await createSpendBenchmark([5, 5, 5, 8], 32),
    peer: createFlexibleBenchmark(),
  });
  const baselineLabel = 'rate-limiter-flexible in memory';
  compareRates(bench, 'Core `reserve` + `complete`, 4 lanes', small, baselineLabel, peer, 2);
  const label = "Core `reserve` + `complete`, 1,000 lanes, depth 4, 32 peers' rows";
  compareRates(bench, label, large, 'itself at 4 lanes', small, 0.5);
  compareRates(bench, label, large, baselineLabel, peer, 1);

  const { smallCase, largeCase } = await interleaveRuns({
    smallCase: createScheduleBenchmark(4),
    largeCase: createScheduleBenchmark(1000),
  });
  bench.recordComparison({
    label: '`schedule`, per grant, 1,000 siblings',
    baselineLabel: 'itself at 4 siblings',
    unit: 'µs',
    better: 'lower',
    target: 0.1,
    heddle: { value: largeCase.microseconds },
    peer: { value: smallCase.microseconds },
  });
}
