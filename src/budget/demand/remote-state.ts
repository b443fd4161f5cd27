import type { PeerMultiplexer } from '../../replication/peer-multiplexer.ts';
import type { Replica } from '../../replication/replica-set.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Lane } from '../model/lane-tree.ts';
import type { BudgetStatus } from '../model/status.ts';
import { DemandTree, type LaneDemand } from './demand-tree.ts';
import type { Contender } from './service-leads.ts';

export interface Holder {
  readonly id: string;
  /** Root units. A transfer in flight counts for its recipient. */
  readonly freeUnits: number;
  readonly isParticipant: boolean;
}

/** An immutable view of the holdings and demand of the reachable peers, as of their last frames. */
export class RemoteState {
  /** The peers that transfer units as a plan requires. */
  readonly holders: Holder[] = [];
  readonly demands: LaneDemand[] = [];
  readonly demandTree: DemandTree;
  /** Unlike `demands`, includes the peers that have stopped their transfers for a rollover. */
  readonly contenders: Contender[] = [];
  /** The holders' units that are free, in lanes, or available after completion and renewal. */
  readonly reachableUnits: number = 0;
  /** The part of `reachableUnits` that advertised demand retains in lanes. */
  readonly retainedUnits: number = 0;
  readonly advertiserCounts = new Map<Lane, number>();
  /** The highest round-trip time to a holder. */
  readonly rttMs: number = 0;

  constructor(
    account: BudgetAccount,
    multiplexer: PeerMultiplexer,
    replicas: ReadonlyMap<string, Replica<BudgetStatus>>,
    channelName: string,
  ) {
    for (const row of account.ledger.rows.values()) {
      if (row === account.row) continue;
      const peerId = row.peerId;
      const replica = replicas.get(peerId);
      const status = replica?.slot?.status;
      const peer = multiplexer.peers.get(peerId);
      if (!status || !multiplexer.isReachable(peerId) || replica?.log.epoch !== peer?.lastHeartbeat?.epoch)
        continue;
      for (const [name, , , , waitingUnits, advertisedUnits] of status.lanes) {
        const lane = account.lanes.leaves.get(name);
        if (lane && waitingUnits + advertisedUnits > 0) this.contenders.push([lane, row]);
      }
      // A peer that has moved to another generation omits this channel from its heartbeats.
      const { receivedAtMs = 0, summaries } = peer?.lastHeartbeat ?? {};
      if (
        !status.gives ||
        (receivedAtMs > (replica?.slot?.receivedAtMs ?? 0) && !summaries?.has(channelName))
      )
        continue;

      const freeUnits = Math.max(0, row.rootBalance.heldUnits + row.pendingCredit - row.unreplicatedDebits);
      const retainedUnits = Math.max(0, row.heldUnits - row.rootBalance.heldUnits - status.earmarked);
      const renewableUnits = account.renewals
        ? status.earmarked + row.unrenewedUnits + row.chargesInFlight
        : 0;
      this.holders.push({
        id: peerId,
        freeUnits: Math.max(0, freeUnits - (status.headroom ?? 0)),
        isParticipant: status.takes,
      });
      this.retainedUnits += retainedUnits;
      this.reachableUnits += freeUnits + retainedUnits + renewableUnits;
      this.rttMs = Math.max(this.rttMs, peer?.rttMs ?? 0);
      for (const [
        name,
        nextShortfall,
        requestCount,
        units,
        ,
        advertisedUnits,
        earmarkedUnits,
      ] of status.lanes) {
        const lane = account.lanes.leaves.get(name);
        if (lane && advertisedUnits > 0)
          this.advertiserCounts.set(lane, (this.advertiserCounts.get(lane) ?? 0) + 1);
        if (!lane || nextShortfall === 0 || nextShortfall > units) continue;
        const unitsInUse = account.estimateUnitsInUse(row, earmarkedUnits, status.lanes.length);
        this.demands.push({
          peerId,
          lane,
          service: lane.getMemberService(row),
          nextShortfall,
          requestCount,
          units,
          unitsInUse,
        });
      }
    }
    this.demandTree = new DemandTree(this.demands);
  }
}
