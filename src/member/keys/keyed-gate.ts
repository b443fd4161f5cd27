import type { Clock } from '../../base/clock.ts';
import type { Emitter, Unsubscribe } from '../../base/emitter.ts';
import { HeddleError } from '../../base/errors.ts';
import { type ErrorHandler, guardCallback } from '../../base/internal-error.ts';
import type { BudgetScheduler } from '../../budget/budget-scheduler.ts';
import type { BudgetArbiter } from '../../protocol/budget-arbiter.ts';
import type { BudgetPage } from '../../protocol/budget-page.ts';
import { type BudgetSnapshot, DEFAULT_LEASE_MS } from '../../protocol/budget-types.ts';
import type { KeyReport, KeyResult, KeySummary } from '../../protocol/key-exchange.ts';
import type {
  ReservationRequest,
  ReservationService,
  WorkStage,
} from '../../protocol/reservation-request.ts';
import type { JointAdmission } from '../admission/joint-admission.ts';
import type { JointTarget } from '../admission/joint-request.ts';
import type { UnitSource } from '../admission/unit-source.ts';
import { KeyAdmission } from './key-admission.ts';
import { KeyLeaseClient } from './key-lease.ts';
import { KeyReporter } from './key-reports.ts';
import { KeyTable, REPORT_DELAY_MS } from './key-table.ts';

/** The part of a key's units that one lane of a member may prefetch. Those of a long window are lost in a crash. */
const SPARE_FRACTION = { shortWindow: 1 / 8, longWindow: 0.02 };

export interface KeyedGateOptions {
  arbiter: BudgetArbiter;
  clock: Clock;
  joint: JointAdmission;
  stateChanges: Emitter;
  onLeaseExpired(): void;
  onSnapshotStale(): void;
  onInternalError: ErrorHandler;
}

function getSpareUnitsMax({ units, renewAfterMs, leaseMs, burst }: BudgetPage): number {
  if (renewAfterMs === 0 || burst) return 0;
  const isShortWindow = renewAfterMs !== null && renewAfterMs <= (leaseMs ?? DEFAULT_LEASE_MS);
  return Math.floor(units * (isShortWindow ? SPARE_FRACTION.shortWindow : SPARE_FRACTION.longWindow));
}

/** The `ReservationService` of a keyed budget. Its one `scheduler` keeps the spec and the error, and holds no units. */
export class KeyedGate implements ReservationService {
  private readonly table: KeyTable;
  private readonly reporter: KeyReporter;
  private readonly lease: KeyLeaseClient;
  private readonly admission: KeyAdmission;
  private readonly unsubscribeCallbacks: Unsubscribe[];
  private summary: KeySummary | undefined;
  private snapshots: [base: BudgetSnapshot, extended: BudgetSnapshot] | undefined;
  private isCompleteInFlight = false;
  private page: BudgetPage;
  private error: HeddleError | undefined;
  private readonly scheduler: BudgetScheduler;
  private readonly options: KeyedGateOptions;

  constructor(
    scheduler: BudgetScheduler,
    adoptedRequests: readonly ReservationRequest[],
    options: KeyedGateOptions,
  ) {
    const { arbiter, clock, stateChanges, onInternalError } = options;
    const { name } = scheduler;
    const { genesis } = scheduler.account.page;
    this.scheduler = scheduler;
    this.options = options;
    this.page = scheduler.account.page;
    this.table = new KeyTable(
      clock,
      (delayMs) => this.lease.scheduleSync(delayMs),
      () => this.handleChange(),
    );
    this.reporter = new KeyReporter(this.table, clock);
    this.lease = new KeyLeaseClient(clock, {
      sendSync: (request) => arbiter.syncKeys({ ...request, name, genesis }),
      collectReports: () => this.collectReports(),
      onResults: (reports, results) => this.applyResults(reports, results),
      onSummary: (summary) => this.updateSummary(summary),
      onExpired: () => {
        this.table.isRestored = this.isCompleteInFlight = false;
        this.table.resetKeys();
        options.onLeaseExpired();
      },
      onOverdue: () => this.rejectTryRequests(),
      isActive: () => this.table.stateByKey.size > 0 || !!this.summary?.count,
      onInternalError,
    });
    this.admission = new KeyAdmission(scheduler, this.table, this.lease, clock, () => {
      this.lease.scheduleSync(0);
      stateChanges.emit();
    });
    const reportKeys = (otherGenesis: string, keys: string[]): void => {
      if (otherGenesis === genesis)
        for (const key of keys) this.table.markChanged(this.table.getState(key), true);
    };
    this.unsubscribeCallbacks = [
      stateChanges.on(() => this.handleChange()),
      arbiter.onKeyNotification(guardCallback(reportKeys, onInternalError)),
    ];
    for (const request of adoptedRequests) this.admission.adoptRequest(request);
    this.lease.scheduleSync(0);
  }

  /** Whether the arbiter has replied. */
  get isSynchronized(): boolean {
    return !!this.summary;
  }

  get hasOpenRequests(): boolean {
    return this.admission.openCount > 0;
  }

  /** Whether a leaving member has nothing more to tell the arbiter. */
  get hasReturnedUnits(): boolean {
    const { lease, table } = this;
    return lease.isStopped || (this.hasOpenRequests && !table.hasChanges && !lease.isInFlight);
  }

  /** The time until a waiting request can next be admitted; Infinity if none waits for a known time. */
  estimateNextAdmissionMs(): number {
    let delayMs = Number.POSITIVE_INFINITY;
    for (const state of this.table.stateByKey.values())
      for (const lane of state.lanes.filter(({ queue }) => queue.requestCount > 0))
        delayMs = Math.min(delayMs, this.admission.describeWait(state, lane).retryAfterMs ?? delayMs);
    return delayMs;
  }

  submitRequest(request: ReservationRequest): void {
    this.updatePause();
    this.admission.submitRequest(request);
  }

  withdrawRequest(request: ReservationRequest): void {
    (this.options.joint.findRequest(request) ?? this.admission).withdrawRequest(request);
  }

  reportProgress(request: ReservationRequest, stage: WorkStage): void {
    (this.options.joint.findRequest(request) ?? this.admission).reportProgress(request, stage);
  }

  settleRequest(request: ReservationRequest, cost: number): void {
    (this.options.joint.findRequest(request) ?? this.admission).settleRequest(request, cost);
  }

  /** The key of `request` as a budget of a joint request. The arbiter applies its constraints, so it is one limit. */
  getJointTarget({ key = '' }: ReservationRequest): JointTarget {
    const { admission, table, scheduler } = this;
    const id = JSON.stringify([scheduler.name, key]);
    const source: UnitSource = {
      name: scheduler.name,
      account: { page: { ...this.page, genesis: this.page.genesis + id } },
      admission,
      setBacklog() {},
      setJointWaits() {},
      describeWait: (lane) => admission.describeWait(table.getState(key), table.getState(key).getLane(lane)),
    };
    const limits = [{ key: `2 ${id}`, kind: undefined, schedulers: [source] }];
    this.updatePause();
    return {
      scheduler: source,
      findRejection: (request) => admission.findRejection(request),
      getLimits: () => limits,
    };
  }

  /** A `durationMs` of undefined resumes `key`. */
  setKeyPause(key: string, durationMs: number | undefined): void {
    if (durationMs === 0) return;
    const state = this.table.getState(key);
    if (durationMs === undefined) {
      state.pausedUntilMs = undefined;
      state.isResumed = true;
    } else {
      state.pausedUntilMs = Math.max(state.pausedUntilMs ?? 0, this.options.clock.now() + durationMs);
      state.mustYield = true;
      state.discardFreeUnits();
    }
    for (const lane of state.lanes) lane.wait = undefined;
    this.table.markChanged(state, true);
  }

  /** Returns the same object until `snapshot` or the summary changes. */
  extendSnapshot(snapshot: BudgetSnapshot): BudgetSnapshot {
    if (this.snapshots?.[0] !== snapshot)
      this.snapshots = [snapshot, { ...snapshot, keys: this.summary ?? { count: 0, busiest: [] } }];
    return this.snapshots[1];
  }

  /** Applies a change of the scheduler's page, error or pause. */
  handleChange(): void {
    const { error, account } = this.scheduler;
    this.updatePause();
    if (account.page === this.page && error === this.error) return;
    this.page = account.page;
    this.error = error;
    const findError = (request: ReservationRequest): HeddleError | undefined => {
      const rejection = this.admission.findRejection(request);
      return rejection?.code === 'unknown-lane'
        ? new HeddleError('lane-removed', rejection.message)
        : rejection;
    };
    for (const state of this.table.stateByKey.values()) this.admission.rejectRequests(state, findError);
    this.table.resetKeys();
    this.lease.scheduleSync(0);
    if (error && ['budget-deleted', 'internal-error', 'identity-copied'].includes(error.code)) this.close();
  }

  close(): void {
    for (const unsubscribe of this.unsubscribeCallbacks) unsubscribe();
    this.lease.stop();
    this.table.stop();
    this.admission.startedWork.releaseTimer.stop();
  }

  private updatePause(): void {
    const isPaused = this.scheduler.pause.getRemainingMs() > 0;
    if (isPaused === this.admission.isPaused) return;
    this.admission.isPaused = isPaused;
    this.table.resetKeys();
    if (isPaused) this.rejectTryRequests();
  }

  private rejectTryRequests(): void {
    for (const state of this.table.stateByKey.values())
      for (const lane of state.lanes) this.admission.rejectTryRequests(state, lane);
  }

  private collectReports() {
    const { table, admission, error } = this;
    const canAdmit = !error && !admission.isPaused;
    const { reports, spentAgeMs } = this.reporter.collectReports(
      canAdmit ? getSpareUnitsMax(this.page) : 0,
      canAdmit,
    );
    const isComplete = !table.hasChanges;
    const isClosing = isComplete && error?.code === 'closed' && admission.openCount === 0;
    this.isCompleteInFlight = isComplete;
    return {
      reports,
      spentAgeMs,
      phase: isClosing ? 'closing' : isComplete ? 'complete' : 'partial',
    } as const;
  }

  private applyResults(reports: KeyReport[], results: KeyResult[] | undefined): void {
    const { table, reporter } = this;
    this.updatePause();
    if (results?.length !== reports.length) reporter.restoreRequest(reports);
    else
      results.forEach((result, index) => {
        const report = reports[index] as KeyReport;
        const state = table.getState(report[0]);
        state.isInFlight = false;
        reporter.recordResult(state, report, result);
        this.admission.applyResult(state, report[1].length, result);
      });
    if (!this.lease.isValid) table.resetKeys();
    else if (this.isCompleteInFlight) table.isRestored = true;
    this.isCompleteInFlight = false;
    if (table.hasChanges) this.lease.scheduleSync(REPORT_DELAY_MS);
    if (this.error) this.options.stateChanges.emit();
  }

  private updateSummary(summary: KeySummary): void {
    if (JSON.stringify(summary) === JSON.stringify(this.summary)) return;
    const isFirst = !this.summary;
    this.summary = summary;
    this.snapshots = undefined;
    this.options.onSnapshotStale();
    if (isFirst) this.options.stateChanges.emit();
  }
}
