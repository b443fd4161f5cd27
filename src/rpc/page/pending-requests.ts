import type { Clock } from '../../base/clock.ts';
import { createDeletedError, createErrorFromFault, type Fault, type HeddleError } from '../../base/errors.ts';
import {
  CLOSED,
  OPEN,
  type ReservationRequest,
  type ReservationService,
  WAITING,
} from '../../protocol/reservation-request.ts';
import type { Timestamp } from '../../protocol/timestamp.ts';
import {
  JOINT_OPCODE,
  type MessageBatch,
  PROGRESS_OPCODE,
  REQUEST_OPCODE,
  type ReservationRecord,
  SETTLE_OPCODE,
  WITHDRAW_OPCODE,
} from '../../protocol/worker-messages.ts';

/** The state of an open budget that its requests depend on. */
export interface RequestBudget {
  readonly name: string;
  isDeleted: boolean;
  /** Whether its spec has `countFrom: 'start'` or `burst`. */
  countsStarts?: boolean;
}

interface PendingRequest {
  request: ReservationRequest;
  budget: RequestBudget;
  deadlineMs: number;
  /** The number of parts, in the first part of a joint request; otherwise 0. */
  partCount: number;
  isCancelledOnReload?: true;
}

function encodeRequest(
  batch: MessageBatch,
  { request, budget, partCount }: PendingRequest,
  maxWaitMs: number | null,
): void {
  if (partCount > 0) batch.push(JOINT_OPCODE, partCount);
  batch.push(
    REQUEST_OPCODE,
    request.sequenceNumber,
    budget.name,
    request.lane,
    request.cost,
    maxWaitMs,
    request.key,
  );
}

/** The page's waiting and admitted reservation requests, from which a replacement worker is restored. */
export class PendingRequests {
  /** The lease deadline of each budget's next admissions. */
  readonly leaseDeadlineByBudget = new Map<string, Timestamp | undefined>();
  private readonly entryById = new Map<number, PendingRequest>();
  /** The open reservations of retiring workers, with the `getBatch` of the worker that admitted each. */
  private readonly getRetiringBatchById = new Map<number, () => MessageBatch>();
  private lastRequestId = 0;
  private terminalError: HeddleError | undefined;
  /** Settlements of adopted reservations that occurred while the replacement worker was starting. */
  private deferredSettlements: MessageBatch = [];
  private readonly clock: Clock;
  private readonly getBatch: () => MessageBatch | undefined;

  /** `getBatch` returns undefined while no worker is running. */
  constructor(clock: Clock, getBatch: () => MessageBatch | undefined) {
    this.clock = clock;
    this.getBatch = getBatch;
  }

  createReservationService(budget: RequestBudget): ReservationService {
    return {
      submitRequest: (request) => {
        if (this.terminalError) return request.reject(this.terminalError);
        if (budget.isDeleted) return request.reject(createDeletedError(budget.name));
        this.addRequest(request, budget, 0);
      },
      reportProgress: ({ sequenceNumber }, stage) => {
        if (!budget.countsStarts) return;
        const getBatch = this.getRetiringBatchById.get(sequenceNumber) ?? this.getBatch;
        getBatch()?.push(PROGRESS_OPCODE, sequenceNumber, stage);
      },
      cancelOnReload: ({ sequenceNumber }) => {
        const entry = this.entryById.get(sequenceNumber);
        if (entry) entry.isCancelledOnReload = true;
      },
      withdrawRequest: (request) => {
        if (this.removeRequest(request.sequenceNumber))
          this.getBatch()?.push(WITHDRAW_OPCODE, request.sequenceNumber);
        else this.settleRetiringRequest(request, 0);
      },
      settleRequest: (request, cost) => {
        if (this.removeRequest(request.sequenceNumber))
          (this.getBatch() ?? this.deferredSettlements).push(SETTLE_OPCODE, request.sequenceNumber, cost);
        else this.settleRetiringRequest(request, cost);
      },
    };
  }

  /** The budgets of `parts` must be open. */
  submitJointRequest(parts: readonly (readonly [RequestBudget, ReservationRequest])[]): void {
    for (const [index, [budget, request]] of parts.entries()) {
      if (this.terminalError) request.reject(this.terminalError);
      else this.addRequest(request, budget, index === 0 ? parts.length : 0);
    }
  }

  admitRequest(id: number): void {
    const entry = this.entryById.get(id);
    if (!entry) return;
    entry.request.state = OPEN;
    entry.request.admit(this.leaseDeadlineByBudget.get(entry.budget.name));
  }

  rejectRequest(id: number, fault: Fault | null): void {
    this.removeRequest(id)?.reject(fault && createErrorFromFault(fault));
  }

  /** Returns the open reservations for a replacement worker to adopt, and discards the settlements of all others. */
  beginAdoption(): ReservationRecord[] {
    this.deferredSettlements = [];
    return this.listOpenReservations();
  }

  listCancelledOnReload(): ReservationRecord[] {
    return this.listOpenReservations().filter(
      ({ id, key }) => key === undefined && this.entryById.get(id)?.isCancelledOnReload,
    );
  }

  private listOpenReservations(): ReservationRecord[] {
    return [...this.entryById]
      .filter(([, { budget, request }]) => request.state === OPEN && !budget.isDeleted)
      .map(([id, { budget, request }]) => ({
        id,
        budgetName: budget.name,
        lane: request.lane,
        cost: request.cost,
        key: request.key,
      }));
  }

  /** Routes the remaining messages of each open reservation to `getBatch`, and excludes it from adoption. */
  detachOpenRequests(getBatch: () => MessageBatch): void {
    for (const [id, { request }] of this.entryById) {
      if (request.state !== OPEN) continue;
      this.entryById.delete(id);
      this.getRetiringBatchById.set(id, getBatch);
    }
  }

  /** Appends to `batch` the deferred settlements, then each waiting request with its remaining timeout. */
  replayRequests(batch: MessageBatch): void {
    for (const item of this.deferredSettlements.splice(0)) batch.push(item);
    const nowMs = this.clock.now();
    for (const entry of this.entryById.values()) {
      const maxWaitMs = entry.request.maxWaitMs === null ? null : Math.max(0, entry.deadlineMs - nowMs);
      if (entry.request.state === WAITING) encodeRequest(batch, entry, maxWaitMs);
    }
  }

  /** Rejects the waiting requests of `budget` and its later requests, so that none reaches a new budget of its name. */
  markBudgetDeleted(budget: RequestBudget): void {
    budget.isDeleted = true;
    for (const [firstId, { request, partCount }] of this.entryById) {
      // The parts of a joint request have consecutive ids.
      const ids = Array.from({ length: partCount || 1 }, (_, index) => firstId + index);
      if (request.state !== WAITING || !ids.some((id) => this.entryById.get(id)?.budget === budget)) continue;
      for (const id of ids) {
        this.getBatch()?.push(WITHDRAW_OPCODE, id);
        this.removeRequest(id)?.reject(createDeletedError(budget.name));
      }
    }
  }

  /** Rejects every waiting request and every later request with `error`. */
  rejectAllRequests(error: HeddleError): void {
    this.terminalError = error;
    for (const [id, { request }] of this.entryById)
      if (request.state === WAITING) this.removeRequest(id)?.reject(error);
  }

  private addRequest(request: ReservationRequest, budget: RequestBudget, partCount: number): void {
    const { maxWaitMs } = request;
    const hasTimeout = maxWaitMs !== null && maxWaitMs !== Number.POSITIVE_INFINITY;
    const deadlineMs = hasTimeout ? this.clock.now() + maxWaitMs : Number.POSITIVE_INFINITY;
    const entry = { request, budget, deadlineMs, partCount };
    const batch = this.getBatch();
    request.sequenceNumber = ++this.lastRequestId;
    request.state = WAITING;
    this.entryById.set(request.sequenceNumber, entry);
    if (batch) encodeRequest(batch, entry, maxWaitMs);
  }

  private settleRetiringRequest(request: ReservationRequest, cost: number): void {
    const id = request.sequenceNumber;
    this.getRetiringBatchById.get(id)?.().push(SETTLE_OPCODE, id, cost);
    if (this.getRetiringBatchById.delete(id)) request.state = CLOSED;
  }

  private removeRequest(id: number): ReservationRequest | undefined {
    const request = this.entryById.get(id)?.request;
    this.entryById.delete(id);
    if (request) request.state = CLOSED;
    return request;
  }
}
