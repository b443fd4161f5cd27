import * as v from 'valibot';
import type { Clock } from '../base/clock.ts';
import { IdSchema, UintSchema } from '../base/schema.ts';
import type { Demand, DemandLookup } from '../policy/schedule.ts';
import type { Replica } from '../replication/replica-set.ts';

/** Edge id, targetOutstanding, maximumUsefulGrant. */
export const DemandListSchema = v.array(v.strictTuple([IdSchema, UintSchema, UintSchema]));
export type DemandList = v.InferOutput<typeof DemandListSchema>;

/** The demand of all peers, merged by maximum. Each peer's demand, the local one included, expires after `ttlMs`. */
export class DemandBoard {
  private readonly localDemand = new Map<string, Demand>();
  private advertisedAtMs = 0;
  private remoteDemand = new Map<string, Demand>();
  private remoteValidUntilMs = Number.NEGATIVE_INFINITY;
  private readonly localId: string;
  private readonly replicas: ReadonlyMap<string, Replica<DemandList>>;
  private readonly clock: Clock;
  private readonly ttlMs: number;

  constructor(
    localId: string,
    replicas: ReadonlyMap<string, Replica<DemandList>>,
    clock: Clock,
    ttlMs: number,
  ) {
    this.localId = localId;
    this.replicas = replicas;
    this.clock = clock;
    this.ttlMs = ttlMs;
  }

  setLocalDemand(edgeId: string, demand: Demand): void {
    if (demand.targetOutstanding === 0 && demand.maximumUsefulGrant === 0) this.localDemand.delete(edgeId);
    else this.localDemand.set(edgeId, demand);
    this.advertisedAtMs = this.clock.now();
  }

  listLocalDemand(): DemandList {
    return [...this.localDemand].map(([edgeId, demand]) => [
      edgeId,
      demand.targetOutstanding,
      demand.maximumUsefulGrant,
    ]);
  }

  invalidateRemoteDemand(): void {
    this.remoteValidUntilMs = Number.NEGATIVE_INFINITY;
  }

  createDemandLookup(): DemandLookup {
    const nowMs = this.clock.now();
    if (nowMs >= this.remoteValidUntilMs) this.mergeRemoteDemand(nowMs);
    const { remoteDemand } = this;
    const localDemand = nowMs < this.advertisedAtMs + this.ttlMs ? this.localDemand : undefined;
    return ({ id }) => mergeDemand(localDemand?.get(id), remoteDemand.get(id));
  }

  private mergeRemoteDemand(nowMs: number): void {
    this.remoteDemand = new Map();
    this.remoteValidUntilMs = Number.POSITIVE_INFINITY;
    for (const { peerId, slot } of this.replicas.values()) {
      if (peerId === this.localId || !slot || nowMs >= slot.receivedAtMs + this.ttlMs) continue;
      this.remoteValidUntilMs = Math.min(this.remoteValidUntilMs, slot.receivedAtMs + this.ttlMs);
      for (const [edgeId, targetOutstanding, maximumUsefulGrant] of slot.status) {
        const mergedDemand = mergeDemand(
          { targetOutstanding, maximumUsefulGrant },
          this.remoteDemand.get(edgeId),
        );
        this.remoteDemand.set(edgeId, mergedDemand as Demand);
      }
    }
  }
}

function mergeDemand(left: Demand | undefined, right: Demand | undefined): Demand | undefined {
  if (!left || !right) return left ?? right;
  return {
    targetOutstanding: Math.max(left.targetOutstanding, right.targetOutstanding),
    maximumUsefulGrant: Math.max(left.maximumUsefulGrant, right.maximumUsefulGrant),
  };
}
