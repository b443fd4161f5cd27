import * as v from 'valibot';
import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { Emitter, type Unsubscribe } from '../../base/emitter.ts';
import { createClosedError, createErrorFromFault, HeddleError } from '../../base/errors.ts';
import { computeBackoffMs, type Random } from '../../base/random.ts';
import {
  type ArbiterReply,
  ArbiterReplySchema,
  type RequestResult,
  ResultSchemas,
} from '../../protocol/arbiter-replies.ts';
import type { Operation, OperationRequest } from '../../protocol/arbiter-requests.ts';
import { LEASE_RENEWAL_INTERVAL_MS } from '../../protocol/limits.ts';
import { createTimestamp, getElapsedMs, type Timestamp } from '../../protocol/timestamp.ts';
import type { ArbiterTransport } from '../../seam/seam.ts';

const INITIAL_RETRY_DELAY_MS = 200;

type RequestBody<O extends Operation> = Omit<OperationRequest<O>, 'epoch' | 'id'> & { op: O };

interface PendingCall {
  request: { op: Operation; id: number };
  firstSentAtMs: number;
  attemptCount: number;
  /** Whether the last reply was a `waitMs`. */
  isDeferred: boolean;
  retryAtMs: number;
  timeoutMs: number;
  /** Start of `timeoutMs`: the first attempt, or the end of the last `waitMs`. */
  timeoutStart: Timestamp;
  resolve(result: never): void;
  reject(error: unknown): void;
}

/** RPC over a transport that can lose, duplicate and reorder messages. A request is resent until it has a reply. */
export class ArbiterRpcClient {
  /** Emits the valid replies that match no pending call. */
  readonly unmatchedReplies = new Emitter<[ArbiterReply]>();
  private readonly pendingCallsById = new Map<number, PendingCall>();
  private readonly retryTimer: DeadlineTimer;
  private readonly unsubscribeCallbacks: Unsubscribe[];
  private smoothedRoundTripMs = 0;
  private isClosed = false;
  nextRequestId = 1;
  private readonly transport: ArbiterTransport;
  private readonly epoch: number;
  private readonly clock: Clock;
  private readonly random: Random;

  constructor(transport: ArbiterTransport, epoch: number, clock: Clock, random: Random) {
    this.transport = transport;
    this.epoch = epoch;
    this.clock = clock;
    this.random = random;
    this.retryTimer = new DeadlineTimer(clock, () => this.retryDueCalls());
    this.unsubscribeCallbacks = [
      transport.onMessage((message) => this.handleMessage(message)),
      transport.onOpen(() => {
        for (const call of this.pendingCallsById.values()) this.attemptCall(call);
      }),
    ];
  }

  /** Time to wait for a reply after `attemptCount` attempts without one. */
  getRetryDelayMs(attemptCount: number): number {
    const initialDelayMs = Math.max(INITIAL_RETRY_DELAY_MS, 4 * this.smoothedRoundTripMs);
    return computeBackoffMs(attemptCount, initialDelayMs, LEASE_RENEWAL_INTERVAL_MS, this.random);
  }

  recordRoundTrip(roundTripMs: number): void {
    this.smoothedRoundTripMs += (roundTripMs - this.smoothedRoundTripMs) / 4;
  }

  /** Returns the request id. The reply is emitted by `unmatchedReplies`. */
  sendWithoutRetry<O extends Operation>(body: RequestBody<O>): number {
    const id = this.nextRequestId++;
    if (!this.isClosed) this.transport.send({ ...body, epoch: this.epoch, id });
    return id;
  }

  /** Rejects with `arbiter-unreachable` if the request has no reply for `timeoutMs`, including device sleep. */
  sendRequest<O extends Operation>(
    body: RequestBody<O>,
    timeoutMs = Number.POSITIVE_INFINITY,
  ): Promise<RequestResult<O>> {
    if (this.isClosed) return Promise.reject(createClosedError());
    return new Promise((resolve, reject) => {
      const timeoutStart = createTimestamp(this.clock);
      const call = {
        request: { ...body, epoch: this.epoch, id: this.nextRequestId++ },
        firstSentAtMs: timeoutStart.monotonicMs,
        attemptCount: 0,
        isDeferred: false,
        retryAtMs: 0,
        timeoutMs,
        timeoutStart,
        resolve,
        reject,
      };
      this.pendingCallsById.set(call.request.id, call);
      this.attemptCall(call);
    });
  }

  /** Resends the deferred calls without waiting for their `waitMs` to elapse. */
  retryDeferredCalls(): void {
    for (const call of this.pendingCallsById.values()) if (call.isDeferred) this.attemptCall(call);
  }

  close(): void {
    this.isClosed = true;
    this.retryTimer.stop();
    for (const unsubscribe of this.unsubscribeCallbacks) unsubscribe();
    for (const call of this.pendingCallsById.values()) this.rejectCall(call, createClosedError());
  }

  /**
   * Sends the request, or rejects it if it has timed out. The timeout uses both clocks: during a long device
   * sleep the arbiter deletes its receipts, and it would then apply a resent `meter` request a second time.
   */
  private attemptCall(call: PendingCall): void {
    const { request, timeoutMs } = call;
    const remainingMs = timeoutMs - getElapsedMs(this.clock, call.timeoutStart);
    if (remainingMs <= 0) {
      const message = `Arbiter request "${request.op}" timed out after ${timeoutMs} ms; retry when snapshot().rendezvous.state is "open".`;
      this.rejectCall(call, new HeddleError('arbiter-unreachable', message));
      return;
    }
    call.isDeferred = false;
    this.scheduleRetry(call, Math.min(remainingMs, this.getRetryDelayMs(call.attemptCount++)));
    try {
      this.transport.send(request);
    } catch (error) {
      this.rejectCall(call, error);
    }
  }

  private rejectCall(call: PendingCall, error: unknown): void {
    this.pendingCallsById.delete(call.request.id);
    call.reject(error);
  }

  private scheduleRetry(call: PendingCall, delayMs: number): void {
    const boundedDelayMs = Math.max(1, delayMs);
    call.retryAtMs = this.clock.now() + boundedDelayMs;
    this.retryTimer.scheduleWithin(boundedDelayMs);
  }

  private retryDueCalls(): void {
    const nowMs = this.clock.now();
    for (const call of this.pendingCallsById.values()) {
      if (nowMs >= call.retryAtMs) this.attemptCall(call);
      else this.retryTimer.scheduleWithin(Math.max(1, call.retryAtMs - nowMs));
    }
  }

  private handleMessage(message: unknown): void {
    const parseResult = v.safeParse(ArbiterReplySchema, message);
    if (!parseResult.success || parseResult.output.epoch !== this.epoch) return;
    const reply = parseResult.output;
    const call = reply.id === null ? undefined : this.pendingCallsById.get(reply.id);
    if (call) this.handleReply(call, reply);
    else this.unmatchedReplies.emit(reply);
  }

  private handleReply(call: PendingCall, { result, fault, waitMs }: ArbiterReply): void {
    const { monotonicMs, wallMs } = createTimestamp(this.clock);
    if (waitMs !== undefined) {
      call.isDeferred = true;
      call.timeoutStart = { monotonicMs: monotonicMs + waitMs, wallMs: wallMs + waitMs };
      this.scheduleRetry(call, waitMs);
      return;
    }
    const parseResult = v.safeParse(ResultSchemas[call.request.op], result);
    if (fault) call.reject(createErrorFromFault(fault));
    else if (parseResult.success) call.resolve(parseResult.output as never);
    else return;
    this.pendingCallsById.delete(call.request.id);
    if (call.attemptCount === 1) this.recordRoundTrip(monotonicMs - call.firstSentAtMs);
  }
}
