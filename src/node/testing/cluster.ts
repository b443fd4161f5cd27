import { createManualClock } from '../../base/manual-clock.ts';
import { createMemoryNetwork } from '../../seam/memory.ts';
import { heddleStatic } from '../heddle-static.ts';

export const createEdge = (parent, child, weight = 1, id = child) => ({ id, parent, child, weight });
export const createDemand = (units) => ({ targetOutstanding: units, maximumUsefulGrant: units });

/** Starts one node for each key of `mint` on a memory network. Each is also returned under its id. */
export function createStaticCluster({
  mint,
  topology = [createEdge('root', 'leaf')],
  quantum = 10,
  seed = 1,
  config = {},
}) {
  const clock = createManualClock();
  const network = createMemoryNetwork({ clock, seed });
  const startNode = (self, epoch = 1) =>
    heddleStatic({
      seam: network.join(self),
      self,
      root: 'root',
      clock,
      epoch,
      mint,
      topology,
      config: { policy: { quantum }, maxHoldingsPerPeer: 1000, ...config },
    });
  const nodes = Object.fromEntries(Object.keys(mint).map((id) => [id, startNode(id)]));
  return { clock, network, startNode, nodes, ...nodes };
}

/** Returns the observable state of `ledger` as plain data, for equality assertions. */
export function serializeLedger(ledger) {
  const peerIds = ledger.peers();
  return {
    holdings: [...ledger.topology.groups.keys()]
      .sort()
      .map((group) => peerIds.map((id) => ledger.holdings(group, id))),
    edges: [...ledger.topology.edges.keys()]
      .sort()
      .map((id) => [ledger.edge(id), ledger.topology.getOrCreateEdge(id).baseService]),
    totals: [ledger.supply(), ledger.unrenewed()],
    conflicts: ledger.validate(),
  };
}

export function getErrorCode(action) {
  try {
    action();
  } catch (error) {
    return error.code;
  }
  return 'no error';
}

/** Starts nodes `a` and `b` with 100 units each, and `c` with none. */
export function createThreeNodeCluster(options = {}) {
  return createStaticCluster({ mint: { a: 100, b: 100, c: 0 }, ...options });
}

/** Delegates `units` to `leaf`, and charges them. The leaf's edge id must equal its name. */
export function spendUnits(node, units, leaf = 'leaf') {
  node.advertise(leaf, createDemand(units));
  node.schedule('root');
  node.complete(node.reserve(leaf, units), units);
  node.advertise(leaf, createDemand(0));
}

/** Returns an array that receives `[type, peer, timeMs]` for each later partition event of `node`. */
export function recordPartitionEvents(node, clock) {
  const events = [];
  node.onPartitionEvent(({ type, peer }) => events.push([type, peer, clock.now()]));
  return events;
}
