import type { WaitDescription } from '../../budget/admission/admission-errors.ts';
import { CostTally } from '../../budget/model/cost-tally.ts';
import type { JointWaits } from '../../budget/model/lane-tree.ts';
import type { JointEntry, JointOrder, JointRequest } from './joint-request.ts';
import type { Requirement } from './requirement.ts';

/**
 * The joint requests for one combination of lanes, in order. Only the first acquires units, so that a long queue holds
 * none. The rest count as demand in the limit for which it waits, and are therefore scheduled fairly there.
 */
export class JointQueue implements JointOrder {
  readonly activeRequests = new Set<JointRequest>();
  private readonly backlog = new Set<JointRequest>();
  /** One iterator for the queue's lifetime, because a new one would rescan the deleted entries. */
  private readonly backlogIterator = this.backlog.values();
  /** The costs of `backlog` in each budget of `entries`. */
  private readonly tallies: CostTally[];
  private readonly waits: JointWaits[];
  private blockingRequest: JointRequest | undefined;
  /** The last requirement for which a request waited, and the tally that is registered as demand in its limit. */
  private demand: { requirement: Requirement; tally: CostTally } | undefined;
  private isActivating = false;
  /** The entries of the first request, which stand for the targets and lanes of all. */
  readonly entries: readonly JointEntry[];
  private readonly onEmpty: () => void;

  constructor(entries: readonly JointEntry[], onEmpty: () => void) {
    this.entries = entries;
    this.onEmpty = onEmpty;
    this.tallies = entries.map(() => new CostTally());
    this.waits = entries.map((_, index) => ({
      listTallies: () => [this.tallies[index] as CostTally, this.countActiveRequests(index)],
      getWaitReason: () => this.describeWait().reason,
      getOldestSeconds: () =>
        this.activeRequests.values().next().value?.createdAtSeconds ?? Number.POSITIVE_INFINITY,
    }));
  }

  get length(): number {
    return this.backlog.size + this.activeRequests.size;
  }

  addRequest(request: JointRequest): void {
    request.order = this;
    this.backlog.add(request);
    this.updateTallies(request, 1);
    this.activateRequests();
  }

  handleProgress(request: JointRequest): void {
    if (request.phase === 'ended' && !this.activeRequests.delete(request) && this.backlog.delete(request))
      this.updateTallies(request, -1);
    if (request === this.blockingRequest) {
      if (request.awaitedRequirement) this.moveDemand(request.awaitedRequirement, request);
      if (!request.isBlocking) this.blockingRequest = undefined;
    }
    this.activateRequests();
  }

  describeWait(): WaitDescription {
    const request =
      this.blockingRequest ?? this.activeRequests.values().find(({ phase }) => phase === 'acquiring');
    return request?.describeWait() ?? { reason: 'no-units', retryAfterMs: undefined };
  }

  private activateRequests(): void {
    if (this.isActivating) return;
    this.isActivating = true;
    while (!this.blockingRequest && this.backlog.size > 0) {
      const request = this.backlogIterator.next().value as JointRequest;
      this.backlog.delete(request);
      this.updateTallies(request, -1);
      this.activeRequests.add(request);
      this.blockingRequest = request;
      request.acquireUnits(this.demand?.requirement.limit.key);
    }
    this.isActivating = false;
    if (!this.blockingRequest) this.moveDemand(undefined);
    for (const [index, { target, request }] of this.entries.entries())
      target.scheduler.setJointWaits(request.lane, this.waits[index] as JointWaits, this.length > 0);
    if (this.length === 0) this.onEmpty();
  }

  private moveDemand(requirement: Requirement | undefined, request?: JointRequest): void {
    if (requirement?.limit === this.demand?.requirement.limit) return;
    this.registerDemand(false);
    const tally =
      this.tallies[request?.entries.findIndex((entry) => entry.request === requirement?.owner) ?? -1];
    this.demand = requirement && tally && { requirement, tally };
    this.registerDemand(true);
  }

  private registerDemand(isRegistered: boolean): void {
    if (!this.demand) return;
    const { requirement, tally } = this.demand;
    for (const scheduler of requirement.limit.schedulers)
      scheduler.setBacklog(requirement.owner.lane, tally, isRegistered);
  }

  private updateTallies({ entries }: JointRequest, sign: 1 | -1): void {
    for (const [index, { request }] of entries.entries())
      this.tallies[index]?.updateTotals(request.cost, sign);
  }

  /** Counts the active requests that wait for another limit than the budget of entry `index`. */
  private countActiveRequests(index: number): CostTally {
    const tally = new CostTally();
    for (const jointRequest of this.activeRequests) {
      const { request } = jointRequest.entries[index] as JointEntry;
      if (jointRequest.phase === 'acquiring' && !jointRequest.isQueuedInBudget(request))
        tally.updateTotals(request.cost, 1);
    }
    return tally;
  }
}
