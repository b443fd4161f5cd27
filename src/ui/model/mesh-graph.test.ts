import { expect, test } from 'vitest';
import { buildGraph, computeLayout } from './mesh-graph.ts';

const createPeer = (id, overrides) => ({
  id,
  state: 'alive',
  link: 'direct',
  rttMs: 1,
  cannotHear: [],
  relayedTo: [],
  ...overrides,
});
const buildGraphFromPeers = (...peers) => buildGraph({ snapshot: { self: 'a', peers }, tabs: new Map() });

test('a member reachable through another peer is in the local partition', () => {
  expect(buildGraphFromPeers(createPeer('b'), createPeer('c', { state: 'unresponsive' })).partitions).toEqual(
    [['a', 'b', 'c']],
  );
  expect(
    buildGraphFromPeers(createPeer('b', { cannotHear: ['c'] }), createPeer('c', { state: 'unresponsive' }))
      .partitions,
  ).toEqual([['a', 'b'], ['c']]);
});

test('the graph has no link between two unreachable members', () => {
  const { links } = buildGraphFromPeers(
    createPeer('b', { state: 'lost' }),
    createPeer('c', { state: 'unresponsive' }),
  );
  expect(links.map(({ sourceId, targetId, kind }) => `${sourceId}${targetId} ${kind}`)).toEqual([
    'ab lost',
    'ac unresponsive',
  ]);
});

test('node positions are within the margins for every partition size', () => {
  const memberIds = Array.from({ length: 16 }, (_, index) => `m${index}`);
  for (let localCount = 1; localCount < memberIds.length; localCount++) {
    const { positions } = computeLayout(
      [memberIds.slice(0, localCount), memberIds.slice(localCount)],
      320,
      260,
      { x: 24, y: 40 },
    );
    expect(positions.size).toBe(16);
    expect([...positions.values()].filter(({ x, y }) => x < 24 || x > 296 || y < 40 || y > 220)).toEqual([]);
  }
});
