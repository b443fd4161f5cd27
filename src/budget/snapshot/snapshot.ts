import { type HeddleError, serializeFault } from '../../base/errors.ts';
import type { Row } from '../../ledger/row.ts';
import { CLOSING } from '../../ledger/topology.ts';
import { computeBoundMetrics } from '../../policy/bounds.ts';
import { getOverdraftUnits, getRoomUnits } from '../../protocol/budget-pool.ts';
import { describeDifferences, getBudgetSpec } from '../../protocol/budget-spec.ts';
import type { BudgetTerms } from '../../protocol/budget-terms.ts';
import type {
  Books,
  BudgetSnapshot,
  LaneFigures,
  LaneSnapshot,
  WaitReason,
} from '../../protocol/budget-types.ts';
import type { PauseRecord } from '../../protocol/pause-record.ts';
import { DemandTree } from '../demand/demand-tree.ts';
import type { LocalDemand } from '../demand/local-demand.ts';
import type { RemoteState } from '../demand/remote-state.ts';
import type { Lane } from '../model/lane-tree.ts';
import {
  type BooksInput,
  computeBooks,
  countUnannouncedUnits,
  getSupply,
  sumCharges,
} from './balance-summary.ts';

/** Waiting requests are grouped by lane and cost, with at most `COST_GROUPS_MAX` groups for each lane. */
const COST_GROUPS_MAX = 100;

export interface SnapshotInput extends BooksInput {
  name: string;
  localDemand: LocalDemand;
  remoteState: RemoteState;
  reachableUnits: number;
  slackUnits: number;
  pause: PauseRecord | undefined;
  isLeaseExpired: boolean;
  listSuspendedRequests(): { lane: string; cost: number }[];
  isAutomatic: boolean;
  error: HeddleError | undefined;
}

function buildDemandTree({ localDemand, remoteState }: SnapshotInput): DemandTree {
  return new DemandTree([...remoteState.demands, ...localDemand.demands.values()]);
}

const createLaneTotals = (): LaneFigures => ({
  holdings: 0,
  earmarked: 0,
  demand: 0,
  advertised: 0,
  waitingCount: 0,
  oldestWaitMs: 0,
});

function addLaneTotals(target: LaneFigures, addend: LaneFigures): void {
  target.holdings += addend.holdings;
  target.earmarked += addend.earmarked;
  target.demand += addend.demand;
  target.advertised += addend.advertised;
  target.waitingCount += addend.waitingCount;
  target.oldestWaitMs = Math.max(target.oldestWaitMs, addend.oldestWaitMs);
}

export function createSnapshot(input: SnapshotInput, declaredTerms: BudgetTerms | undefined): BudgetSnapshot {
  const { account, multiplexer, pause, error } = input;
  const { ledger, page } = account;
  const { pool } = input.lease;
  const rows = ledger.peers().map((peerId) => ledger.getOrCreateRow(peerId));
  const { books, members } = computeBooks(input);
  const supply = getSupply(input);
  const { others, shardCount = 0 } = input.roomSummary ?? {};
  const overdraft = Math.min(
    supply - getRoomUnits(pool),
    getOverdraftUnits(pool) + countUnannouncedUnits(input) + (others?.overdraftUnits ?? 0),
  );
  const spec = getBudgetSpec(page);
  const demandTree = buildDemandTree(input);
  const reclaimDelaysMs = members.flatMap(({ reclaimInMs }) => reclaimInMs ?? []);
  return {
    name: input.name,
    revision: page.revision,
    spec,
    differences: declaredTerms ? describeDifferences(declaredTerms, page) : [],
    supply,
    pendingBurn: Math.max(0, supply - overdraft - spec.units),
    overdraft,
    charged: sumCharges(account, input.lease) + (others?.chargedUnits ?? 0),
    reclaimed: pool.reclaimedUnits + (others?.reclaimedUnits ?? 0),
    books,
    reclaimInMs: reclaimDelaysMs.length > 0 ? Math.max(...reclaimDelaysMs) : null,
    members,
    lanes: describeLanes(input, rows),
    draining: [...ledger.topology.edges.values()]
      .filter(({ lifecycle, outstanding }) => lifecycle === CLOSING && outstanding > 0)
      .map(({ records, weight, outstanding }) => ({ lane: records[0]?.child ?? '', weight, outstanding })),
    waiting: describeWaitingRequests(input, books, demandTree),
    paused: pause ? { forMs: pause[1], reason: pause[2] } : null,
    fairness: computeBoundMetrics({
      peerCount: multiplexer.peers.size + 1,
      maxHoldingsPerPeer: supply,
      delegableUnits: books.free + books.pooled + books.outOfReach + books.stranded,
      quantum: input.slackUnits,
      demandingChildren: demandTree.getChildren(account.lanes.root).map(({ edge }) => edge),
    }),
    conflicts: // The ledger's own supply is too low until the rows of all minting members have arrived.
      ledger
        .validate()
        .filter(({ type }) => type !== 'overcharged')
        .map(({ message }) => message),
    automatic: input.isAutomatic,
    ...(others && {
      shards: { count: shardCount, holderCount: others.holderCount, waitingCount: others.waitingCount },
    }),
    fault: error ? serializeFault(error) : null,
  };
}

function describeLanes(
  { account, multiplexer, getStatus }: SnapshotInput,
  rows: readonly Row[],
): LaneSnapshot[] {
  const { lanesByName } = account.lanes;
  const snapshots = new Map<Lane, LaneSnapshot>();
  for (const lane of lanesByName.values()) {
    snapshots.set(lane, {
      lane: lane.name,
      parent: snapshots.get(lane.parent as Lane)?.lane ?? null,
      leaf: lane.children.length === 0,
      weight: lane.edge.weight,
      targetShare: lane.targetShare,
      charged: account.laneCharges.sumEdgeCharges(lane.edge),
      members: [],
      ...createLaneTotals(),
    });
  }

  for (const row of rows) {
    const id = row.peerId;
    // A lost member's demand is omitted, but its units are still reported.
    const peer = multiplexer.peers.get(id);
    const isLost = peer?.detector.state === 'lost';
    const { sentAtMs = 0, receivedAtMs = 0 } = peer?.lastHeartbeat ?? {};
    const memberTimeMs = multiplexer.clock.now() + sentAtMs - receivedAtMs;
    const isPresent = id === multiplexer.localId || (!isLost && !!peer?.lastHeartbeat);
    for (const [name, , , , waitingUnits, advertisedUnits, earmarked, waits] of getStatus(id)?.lanes ?? []) {
      const leaf = lanesByName.get(name);
      const totals = {
        holdings: leaf ? (row.balancesByPath.get(leaf.balance.path)?.heldUnits ?? 0) : 0,
        earmarked,
        demand: isLost ? 0 : waitingUnits + advertisedUnits,
        advertised: isLost ? 0 : advertisedUnits,
        waitingCount: waits && isPresent ? waits[0] : 0,
        oldestWaitMs: waits && isPresent ? Math.max(0, Math.round(memberTimeMs - 1000 * waits[1])) : 0,
      };
      for (let lane = leaf; lane?.parent; lane = lane.parent) {
        const snapshot = snapshots.get(lane) as LaneSnapshot;
        if (snapshot.members.at(-1)?.id !== id) snapshot.members.push({ id, ...createLaneTotals() });
        addLaneTotals(snapshot.members.at(-1) as LaneFigures, totals);
        addLaneTotals(snapshot, totals);
      }
    }
  }
  return [...snapshots.values()];
}

/** Why a request of `cost` waits in `lane`. `books` and `demandTree` are computed if they are needed and not given. */
export function getWaitReason(
  input: SnapshotInput,
  lane: Lane,
  cost: number,
  books?: Books,
  demandTree?: DemandTree,
): WaitReason {
  const { reachableUnits, account } = input;
  if (input.pause) return 'paused';
  if (input.isLeaseExpired) return 'lease-expired';
  if (cost > reachableUnits) {
    // Every unit of a renewing budget becomes free eventually, so the missing ones are out of reach.
    if (account.renewals) return 'unreachable';
    const {
      free,
      inLanes,
      pooled,
      outOfReach,
      stranded,
      otherShards = 0,
    } = books ?? computeBooks(input).books;
    return cost <= free + inLanes + pooled + outOfReach + stranded + otherShards ? 'unreachable' : 'no-units';
  }
  if (!input.isAutomatic) return 'manual';
  return (demandTree ?? buildDemandTree(input)).exceedsSlack(lane, account.row, 0)
    ? 'over-share'
    : 'no-units';
}

function describeWaitingRequests(
  input: SnapshotInput,
  books: Books,
  demandTree: DemandTree,
): BudgetSnapshot['waiting'] {
  const { leaves } = input.account.lanes;
  const suspendedByLane = Map.groupBy(input.listSuspendedRequests(), ({ lane }) => leaves.get(lane));
  const queuedGroups = [...new Set([...input.localDemand.activeLanes, ...suspendedByLane.keys()])].flatMap(
    (lane) => {
      if (!lane) return [];
      const countByCost = new Map(lane.queue.countByCost.entries().take(COST_GROUPS_MAX));
      for (const { cost } of suspendedByLane.get(lane) ?? [])
        countByCost.set(cost, (countByCost.get(cost) ?? 0) + 1);
      return Array.from(countByCost.entries().take(COST_GROUPS_MAX), ([cost, count]) => ({
        lane: lane.name,
        cost,
        count,
        reason: getWaitReason(input, lane, cost, books, demandTree),
      }));
    },
  );
  const groups = new Map<string, BudgetSnapshot['waiting'][number]>();
  for (const group of [...queuedGroups, ...leaves.values().flatMap(listJointGroups)]) {
    const key = `${group.cost} ${group.reason} ${group.lane}`;
    groups.set(key, { ...group, count: group.count + (groups.get(key)?.count ?? 0) });
  }
  return [...groups.values()];
}

function listJointGroups({ name: lane, jointWaits }: Lane): BudgetSnapshot['waiting'] {
  return [...jointWaits].flatMap((waits) => {
    const costCounts = waits
      .listTallies()
      .flatMap(({ countByCost }) => [...countByCost.entries().take(COST_GROUPS_MAX)]);
    const reason = costCounts.length > 0 ? waits.getWaitReason() : 'no-units';
    return costCounts.map(([cost, count]) => ({ lane, cost, count, reason }));
  });
}
