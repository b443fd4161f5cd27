import type { Clock } from '../../base/clock.ts';
import type { HeddleError } from '../../base/errors.ts';
import { type ErrorHandler, guardCallback } from '../../base/internal-error.ts';
import { createQueueFullError, QUEUE_LENGTH_MAX } from '../../budget/admission/admission-errors.ts';
import type { ReservationRequest } from '../../protocol/reservation-request.ts';
import { JointQueue } from './joint-queue.ts';
import { type JointEntry, JointRequest, type JointRequestHost, type JointTarget } from './joint-request.ts';

/** A member's requests that take units from several budgets, including the hidden budgets of constraints. */
export class JointAdmission implements JointRequestHost {
  private readonly queueByKey = new Map<string, JointQueue>();
  private readonly jointRequestByRequest = new Map<ReservationRequest, JointRequest>();
  private readonly changedRequests = new Set<JointRequest>();
  private readonly changedTargets = new Set<JointTarget>();
  private readonly processChanges: () => void;
  readonly clock: Clock;

  constructor(clock: Clock, onInternalError: ErrorHandler) {
    this.clock = clock;
    this.processChanges = guardCallback(() => this.advanceRequests(), onInternalError);
  }

  /** Admits or rejects all requests of `entries` together. They have the same `maxWaitMs`, and distinct targets. */
  submitRequests(entries: readonly JointEntry[]): void {
    let error: HeddleError | undefined;
    let key = '';
    for (const { target, request } of entries) {
      error ??= target.findRejection(request);
      key += `${target.scheduler.account.page.genesis} ${request.lane.length} ${request.lane}`;
    }
    let queue = this.queueByKey.get(key);
    if (queue && queue.length >= QUEUE_LENGTH_MAX)
      error ??= createQueueFullError((entries[0] as JointEntry).target.scheduler.name);
    if (error) {
      for (const { request } of entries) request.reject(error);
      return;
    }
    const jointRequest = new JointRequest(entries, this);
    for (const { request } of entries) this.jointRequestByRequest.set(request, jointRequest);
    if (jointRequest.maxWaitMs === null) {
      jointRequest.acquireUnits();
      return;
    }
    queue ??= new JointQueue(
      entries,
      () => this.queueByKey.get(key) === queue && this.queueByKey.delete(key),
    );
    this.queueByKey.set(key, queue);
    queue.addRequest(jointRequest);
  }

  findRequest(request: ReservationRequest): JointRequest | undefined {
    return this.jointRequestByRequest.size > 0 ? this.jointRequestByRequest.get(request) : undefined;
  }

  /** Makes the waiting requests for `target` observe its new limits or its error. */
  restartRequests(target: JointTarget): void {
    if (this.queueByKey.size === 0) return;
    this.scheduleProcessing();
    this.changedTargets.add(target);
  }

  scheduleAdvance(request: JointRequest): void {
    this.scheduleProcessing();
    this.changedRequests.add(request);
  }

  onClosed(request: ReservationRequest): void {
    this.jointRequestByRequest.delete(request);
  }

  private scheduleProcessing(): void {
    if (this.changedRequests.size + this.changedTargets.size === 0)
      void Promise.resolve().then(this.processChanges);
  }

  private advanceRequests(): void {
    const queues = [...this.queueByKey.values()].filter(({ entries }) =>
      entries.some(({ target }) => this.changedTargets.has(target)),
    );
    const requests = [...this.changedRequests];
    this.changedTargets.clear();
    this.changedRequests.clear();
    for (const request of queues.flatMap(({ activeRequests }) => [...activeRequests]))
      if (request.phase !== 'ended') request.acquireUnits();
    for (const request of requests) request.advance();
  }
}
