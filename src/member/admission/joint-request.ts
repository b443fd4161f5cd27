import type { CancelTimer, Clock } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import { createTimeoutError, type WaitDescription } from '../../budget/admission/admission-errors.ts';
import {
  CLOSED,
  OPEN,
  type ReservationRequest,
  WAITING,
  type WorkStage,
} from '../../protocol/reservation-request.ts';
import type { Timestamp } from '../../protocol/timestamp.ts';
import { type LaneLimit, Requirement } from './requirement.ts';
import type { UnitSource } from './unit-source.ts';

/** The number of times that a request waits for one limit while it holds no units of the others. */
const OPTIMISTIC_ATTEMPT_COUNT = 2;
/** The hidden budget of a constraint has not been received from the arbiter. */
const UNRESOLVED_WAIT: WaitDescription = { reason: 'unreachable', retryAfterMs: undefined };

/** A budget that a caller names. */
export interface JointTarget {
  readonly scheduler: UnitSource;
  /** Returns the reason why `request` can never be admitted, if any, and normalizes its lane. */
  findRejection(request: ReservationRequest): HeddleError | undefined;
  getLimits(lane: string): LaneLimit[] | undefined;
}

export interface JointEntry {
  target: JointTarget;
  request: ReservationRequest;
}

export interface JointRequestHost {
  clock: Clock;
  /** Requests a call of `advance` outside the cycle of any budget. */
  scheduleAdvance(request: JointRequest): void;
  /** `request` is settled, rejected or withdrawn. */
  onClosed(request: ReservationRequest): void;
}

/** The order among the joint requests for the same lanes. */
export interface JointOrder {
  /** `request` has advanced or ended. */
  handleProgress(request: JointRequest): void;
  describeWait(): WaitDescription;
}

/**
 * Admits the requests of `entries` together, or none of them. It waits for one exhausted limit while it holds no units,
 * so that it does not block the users of the others, and then tries those without waiting. After
 * `OPTIMISTIC_ATTEMPT_COUNT` attempts it acquires the limits in key order, which prevents starvation and deadlock.
 */
export class JointRequest {
  /** `queued`: behind another request. `earmarked`: it has all units, and waits for a write. */
  phase: 'queued' | 'acquiring' | 'earmarked' | 'ended' = 'queued';
  /** The requirement on which the request is queued, unless it only waits for a transfer. */
  awaitedRequirement: Requirement | undefined = undefined;
  order: JointOrder | undefined = undefined;
  /** Undefined while a limit is unknown. */
  private requirements: Requirement[] | undefined = undefined;
  private attemptCount = 0;
  private hasTimedOut = false;
  private cancelTimeout: CancelTimer | undefined = undefined;
  readonly entries: readonly JointEntry[];
  readonly maxWaitMs: number | null;
  readonly createdAtSeconds: number;
  private readonly host: JointRequestHost;

  constructor(entries: readonly JointEntry[], host: JointRequestHost) {
    this.entries = entries;
    this.host = host;
    this.createdAtSeconds = Math.round(host.clock.now() / 1000);
    this.maxWaitMs = (entries[0] as JointEntry).request.maxWaitMs;
    for (const { request } of entries) request.state = WAITING;
    if (Number.isFinite(this.maxWaitMs))
      this.cancelTimeout = host.clock.after(this.maxWaitMs as number, () => {
        this.hasTimedOut = true;
        this.advance();
      });
  }

  /** Whether later requests for the same lanes must wait behind this one. */
  get isBlocking(): boolean {
    return this.phase === 'acquiring' && !this.awaitedRequirement?.isDeferred;
  }

  /** Starts or restarts the acquisition under the current limits. It first waits for the limit `awaitedKey`, if any. */
  acquireUnits(awaitedKey?: string): void {
    this.releaseUnits();
    this.phase = 'acquiring';
    const onChange = (): void => this.host.scheduleAdvance(this);
    const requirements = this.entries.map(({ target, request }) =>
      target.getLimits(request.lane)?.map((limit) => new Requirement(request, limit, onChange)),
    );
    this.requirements = requirements.includes(undefined)
      ? undefined
      : (requirements.flat() as Requirement[]).sort((left, right) =>
          left.limit.key < right.limit.key ? -1 : 1,
        );
    this.awaitedRequirement = this.requirements?.find(({ limit }) => limit.key === awaitedKey);
    this.advance();
  }

  advance(): void {
    if (this.phase === 'ended') return;
    const rejection =
      this.findRejection() ?? (this.phase === 'queued' ? undefined : this.submitRequirements());
    if (rejection !== undefined) this.rejectRequests(rejection);
    else if (this.hasTimedOut && this.phase !== 'earmarked') {
      const { target, request } = this.findBlockedEntry();
      this.rejectRequests(createTimeoutError(target.scheduler.name, request, this.describeWait()));
    } else if (this.requirements?.every((requirement) => requirement.updateState() === 'admitted'))
      this.admitRequests();
    else this.order?.handleProgress(this);
  }

  describeWait(): WaitDescription {
    if (this.phase === 'queued') return this.order?.describeWait() ?? UNRESOLVED_WAIT;
    return this.findPendingRequirement()?.describeWait() ?? UNRESOLVED_WAIT;
  }

  /** Whether the queue of its own budget shows `request`. */
  isQueuedInBudget(request: ReservationRequest): boolean {
    return !!this.requirements?.some(
      (requirement) =>
        requirement.owner === request && !requirement.limit.kind && requirement.updateState() === 'pending',
    );
  }

  /** Withdraws all entries. */
  withdrawRequest(): void {
    if (this.phase === 'ended') return;
    this.releaseUnits();
    for (const { request } of this.entries) this.closeRequest(request);
    this.endWait();
  }

  reportProgress(request: ReservationRequest, stage: WorkStage): void {
    for (const requirement of this.requirements ?? [])
      if (requirement.owner === request) requirement.reportProgress(stage);
  }

  settleRequest(request: ReservationRequest, cost: number): void {
    if (request.state !== OPEN) return;
    this.closeRequest(request);
    for (const requirement of this.requirements ?? [])
      if (requirement.owner === request) requirement.settleUnits(cost);
  }

  private findRejection(): HeddleError | undefined {
    for (const { target, request } of this.entries) {
      const error = target.findRejection(request);
      // The lane existed when the request was submitted.
      if (error)
        return error.code === 'unknown-lane' ? new HeddleError('lane-removed', error.message) : error;
    }
    return undefined;
  }

  /** Proceeds until it must wait. Returns the rejection, if any; null if the request may not wait. */
  private submitRequirements(): HeddleError | null | undefined {
    const { requirements } = this;
    if (!requirements) return this.maxWaitMs === null ? null : undefined;
    for (;;) {
      const states = requirements.map((requirement) => requirement.updateState());
      const refusedRequirement = requirements[states.indexOf('refused')];
      if (refusedRequirement) {
        const { error, limit } = refusedRequirement;
        // A constraint's budget is deleted, or loses a lane, shortly before or after its parent's page shows that.
        const isObsolete = limit.kind && (error?.code === 'budget-deleted' || error?.code.includes('lane'));
        if (error && !isObsolete) return error;
        if (this.maxWaitMs === null) return null;
        const isSuspended = limit.schedulers.some(({ admission }) => admission.isSuspended);
        this.releaseUnits();
        this.phase = 'acquiring';
        this.attemptCount = isSuspended ? 0 : this.attemptCount + 1;
        this.awaitedRequirement = isObsolete ? undefined : refusedRequirement;
        if (!isObsolete) continue;
        this.requirements = undefined;
        return undefined;
      }
      const isOrdered = this.attemptCount > OPTIMISTIC_ATTEMPT_COUNT;
      const isMissing = (_: Requirement, index: number): boolean =>
        states[index] === 'idle' || states[index] === 'pending';
      const missingRequirements = requirements.filter(isMissing);
      if (isOrdered) this.awaitedRequirement = missingRequirements[0];
      this.phase = missingRequirements.length > 0 ? 'acquiring' : 'earmarked';
      const { awaitedRequirement } = this;
      const isAwaiting = !!awaitedRequirement && missingRequirements.includes(awaitedRequirement);
      const nextRequirement = isAwaiting ? awaitedRequirement : requirements[states.indexOf('idle')];
      if (nextRequirement?.updateState() !== 'idle') return undefined;
      nextRequirement.submitParts(isAwaiting);
    }
  }

  private findPendingRequirement(): Requirement | undefined {
    return this.requirements?.find((requirement) => requirement.updateState() === 'pending');
  }

  private findBlockedEntry(): JointEntry {
    const owner = this.findPendingRequirement()?.owner;
    return this.entries.find(({ request }) => request === owner) ?? (this.entries[0] as JointEntry);
  }

  private admitRequests(): void {
    for (const { request } of this.entries) request.state = OPEN;
    this.endWait();
    for (const { request } of this.entries) {
      let earliestDeadline: Timestamp | undefined;
      for (const { owner, leaseDeadline } of this.requirements ?? []) {
        const isEarlier =
          leaseDeadline && !(earliestDeadline && earliestDeadline.monotonicMs <= leaseDeadline.monotonicMs);
        if (owner === request && isEarlier) earliestDeadline = leaseDeadline;
      }
      request.admit(earliestDeadline);
    }
  }

  private rejectRequests(error: HeddleError | null): void {
    this.withdrawRequest();
    for (const { request } of this.entries) request.reject(error);
  }

  private releaseUnits(): void {
    for (const requirement of this.requirements ?? []) requirement.releaseUnits();
  }

  private closeRequest(request: ReservationRequest): void {
    request.state = CLOSED;
    this.host.onClosed(request);
  }

  private endWait(): void {
    this.phase = 'ended';
    this.cancelTimeout?.();
    this.order?.handleProgress(this);
  }
}
