import type { HeddleError } from '../../base/errors.ts';
import type { WaitDescription } from '../../budget/admission/admission-errors.ts';
import type { ConstraintKind } from '../../protocol/constraints.ts';
import {
  AWAITING_COMMIT,
  CLOSED,
  DEFERRED,
  OPEN,
  ReservationRequest,
  type WorkStage,
} from '../../protocol/reservation-request.ts';
import type { Timestamp } from '../../protocol/timestamp.ts';
import type { UnitSource } from './unit-source.ts';

const WAIT_REASONS = { max: 'lane-max', reserved: 'reserved', shared: 'reserved', burst: 'burst' } as const;

/** A limit that applies to the requests of one lane: their budget, or one of its constraints. */
export interface LaneLimit {
  /** Identifies the limit, and orders it in the same way on every member. */
  key: string;
  kind: ConstraintKind | undefined;
  /** The budgets of which any one may supply the units, in order of preference. */
  schedulers: UnitSource[];
}

/** The request that a `Requirement` submits to one budget. */
class PartRequest extends ReservationRequest {
  /** Undefined unless rejected. */
  rejection: HeddleError | null | undefined = undefined;
  leaseDeadline: Timestamp | undefined = undefined;
  readonly scheduler: UnitSource;
  private readonly requirement: Requirement;

  constructor(requirement: Requirement, scheduler: UnitSource, maxWaitMs: number | null) {
    const { lane, cost, key } = requirement.owner;
    const isBurst = requirement.limit.kind === 'burst';
    super(lane, isBurst ? Math.min(cost, scheduler.account.page.units) : cost, maxWaitMs, key);
    this.scheduler = scheduler;
    this.requirement = requirement;
  }

  override get isPart(): boolean {
    return true;
  }

  /** A cost above `burst` takes the whole burst, and delays its renewal in proportion. */
  override get renewalDelayMs(): number {
    return (this.requirement.owner.cost / this.cost - 1) * (this.scheduler.account.page.renewAfterMs ?? 0);
  }

  override onStateChange(): void {
    this.requirement.onChange();
  }

  admit(leaseDeadline: Timestamp | undefined): void {
    this.leaseDeadline = leaseDeadline;
    this.requirement.onChange();
  }

  reject(error: HeddleError | null): void {
    this.rejection = error;
    this.requirement.onChange();
  }

  releaseUnits(): void {
    if (this.state === OPEN) this.scheduler.admission.settleRequest(this, 0);
    else this.scheduler.admission.withdrawRequest(this);
  }
}

/** `refused`: the units were not available without a wait, or admission was suspended after they were earmarked. */
type RequirementState = 'idle' | 'pending' | 'refused' | 'earmarked' | 'admitted';

/** The units that `owner`, a caller's request, needs from one limit. */
export class Requirement {
  private parts: PartRequest[] = [];
  private hasStarted = false;
  readonly owner: ReservationRequest;
  readonly limit: LaneLimit;
  readonly onChange: () => void;

  /** `onChange` can be called during a budget's cycle, so it must defer its work. */
  constructor(owner: ReservationRequest, limit: LaneLimit, onChange: () => void) {
    this.owner = owner;
    this.limit = limit;
    this.onChange = onChange;
  }

  get error(): HeddleError | undefined {
    return this.parts.find(({ rejection }) => rejection)?.rejection ?? undefined;
  }

  /** Whether no reachable holder has the units, so that later requests may be served first. */
  get isDeferred(): boolean {
    return this.parts.every(({ state }) => state === DEFERRED);
  }

  get leaseDeadline(): Timestamp | undefined {
    return this.parts[0]?.leaseDeadline;
  }

  /** Returns the state. Once one budget has earmarked the units, it withdraws the requests to the others. */
  updateState(): RequirementState {
    if (this.parts.length === 0) return 'idle';
    const part = this.parts.find(({ state }) => state === AWAITING_COMMIT || state === OPEN);
    if (!part) return this.parts.every(({ state }) => state === CLOSED) ? 'refused' : 'pending';
    if (this.parts.length > 1) {
      for (const otherPart of this.parts) if (otherPart !== part) otherPart.releaseUnits();
      this.parts = [part];
    }
    if (part.scheduler.admission.isSuspended) return 'refused';
    return part.state === OPEN ? 'admitted' : 'earmarked';
  }

  /** Without `shouldWait`, the requests wait only for a transfer of units that are already free. */
  submitParts(shouldWait: boolean): void {
    for (const scheduler of this.limit.schedulers) {
      const part = new PartRequest(this, scheduler, shouldWait ? Number.POSITIVE_INFINITY : null);
      if (part.cost > scheduler.account.page.units && this.limit.schedulers.length > 1) continue;
      this.parts.push(part);
      scheduler.admission.submitRequest(part);
      if (part.state === AWAITING_COMMIT || part.state === OPEN) return;
    }
  }

  releaseUnits(): void {
    for (const part of this.parts.splice(0)) part.releaseUnits();
  }

  reportProgress(stage: WorkStage): void {
    this.hasStarted = true;
    for (const part of this.parts) part.scheduler.admission.reportProgress(part, stage);
  }

  /** A burst counts the reserved units of work that started, whatever its `cost`. */
  settleUnits(cost: number): void {
    const countsStart = this.limit.kind === 'burst' && (this.hasStarted || cost > 0);
    for (const part of this.parts)
      part.scheduler.admission.settleRequest(part, countsStart ? part.cost : cost);
  }

  /** Call only in the state `pending`. */
  describeWait(): WaitDescription {
    const { kind } = this.limit;
    const { lane, cost, scheduler } = this.parts.at(-1) as PartRequest;
    const wait = scheduler.describeWait(lane, cost);
    const isExhausted = wait.reason === 'no-units' || wait.reason === 'over-share';
    return kind && isExhausted ? { ...wait, reason: WAIT_REASONS[kind] } : wait;
  }
}
