import type { HeddleError } from '../../base/errors.ts';
import type { AdmissionController } from '../../budget/admission/admission-controller.ts';
import type { BudgetScheduler } from '../../budget/budget-scheduler.ts';
import type {
  ReservationRequest,
  ReservationService,
  WorkStage,
} from '../../protocol/reservation-request.ts';
import type { AdoptedParts } from './adopted-parts.ts';
import type { JointAdmission } from './joint-admission.ts';
import type { JointTarget } from './joint-request.ts';
import { findLimitError, listLaneLimits } from './lane-limits.ts';
import type { LaneLimit } from './requirement.ts';

/** The `ReservationService` of one budget. A request that is subject to a constraint becomes a joint request. */
export class BudgetGate implements ReservationService, JointTarget {
  private readonly limitsByLane = new Map<string, LaneLimit[] | undefined>();
  private readonly admission: AdmissionController;
  readonly scheduler: BudgetScheduler;
  private readonly joint: JointAdmission;
  private readonly adoptedParts: AdoptedParts;
  private readonly findScheduler: (name: string) => BudgetScheduler | undefined;

  constructor(
    scheduler: BudgetScheduler,
    joint: JointAdmission,
    adoptedParts: AdoptedParts,
    findScheduler: (name: string) => BudgetScheduler | undefined,
  ) {
    this.scheduler = scheduler;
    this.admission = scheduler.admission;
    this.joint = joint;
    this.adoptedParts = adoptedParts;
    this.findScheduler = findScheduler;
  }

  submitRequest(request: ReservationRequest): void {
    if (this.scheduler.account.page.constraints) this.joint.submitRequests([{ target: this, request }]);
    else this.admission.submitRequest(request);
  }

  withdrawRequest(request: ReservationRequest): void {
    (this.joint.findRequest(request) ?? this.admission).withdrawRequest(request);
  }

  reportProgress(request: ReservationRequest, stage: WorkStage): void {
    (this.joint.findRequest(request) ?? this.admission).reportProgress(request, stage);
  }

  settleRequest(request: ReservationRequest, cost: number): void {
    (this.joint.findRequest(request) ?? this.admission).settleRequest(request, cost);
    this.adoptedParts.settleParts(request);
  }

  getJointTarget(): JointTarget {
    return this;
  }

  findRejection(request: ReservationRequest): HeddleError | undefined {
    return (
      this.admission.findRejection(request) ??
      findLimitError(this.scheduler.name, request, this.getLimits(request.lane) ?? [])
    );
  }

  getLimits(lane: string): LaneLimit[] | undefined {
    if (!this.limitsByLane.has(lane))
      this.limitsByLane.set(lane, listLaneLimits(this.scheduler, lane, this.findScheduler));
    return this.limitsByLane.get(lane);
  }

  /** Call when the page or the error of the budget, or of one of its constraints, has changed. */
  handleChange(): void {
    const { admission, scheduler, joint } = this;
    this.limitsByLane.clear();
    joint.restartRequests(this);
    if (!scheduler.account.page.constraints) return;
    // Requests that were queued before the first constraint was added must not bypass it.
    for (const request of admission.listPendingRequests()) {
      if (request.isPart) continue;
      admission.withdrawRequest(request);
      this.submitRequest(request);
    }
  }
}
