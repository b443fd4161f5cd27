import { bindAsyncContext } from '../../base/async-context.ts';
import type { CancelTimer } from '../../base/clock.ts';
import {
  convertToFault,
  createAbortError,
  createErrorFromFault,
  type Fault,
  HeddleError,
  serializeFault,
} from '../../base/errors.ts';
import type { ClaimStatus } from '../../protocol/arbiter-replies.ts';
import type { LeaseClaim } from '../../protocol/arbiter-requests.ts';
import type { LockContext } from '../../protocol/decision-types.ts';
import { LEASE_MARGIN_MS, LEASE_MS } from '../../protocol/limits.ts';
import { isCausedByAbort } from './abort-cause.ts';
import { type ClaimHandle, type ClaimRegistry, createLeaseLostError } from './claim-registry.ts';
import { decodeLockValue, encodeLockValue, type ValueCipher } from './lock-value.ts';

export interface LockCall {
  name: string;
  maxHoldMs: number;
  isTry: boolean;
  signal: AbortSignal | undefined;
  routine(context: LockContext): unknown;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

export interface LockHost {
  registry: ClaimRegistry;
  cipher: ValueCipher | undefined;
  /** The resolver of each unacknowledged push. `fault` is null on success. */
  pushResolversById: Map<number, (fault: Fault | null) => void>;
  handleCallEnded(handle: LockHandle): void;
}

/** State of one `lock()` call, from petition to release. */
export class LockHandle implements ClaimHandle {
  readonly claim: LeaseClaim & { kind: 'lock' };
  validForMs: number | undefined;
  private grant = 0;
  /** Defined once the lock has been granted. */
  private abortController: AbortController | undefined;
  private pushCount = 0;
  private readonly pendingPushesById = new Map<number, Promise<unknown>>();
  private hasEnded = false;
  private cancelTimeout: CancelTimer | undefined;
  private readonly host: LockHost;
  readonly call: LockCall;
  /** Runs `action` in the async context of the `lock()` call. */
  private readonly runInCallerContext = bindAsyncContext((action: () => unknown) => void action());

  constructor(host: LockHost, call: LockCall) {
    this.host = host;
    this.call = call;
    const { name, maxHoldMs } = call;
    const id = host.registry.allocateId();
    this.claim = { kind: 'lock', id, name, maxHoldMs, ticket: null, state: 'waiting' };
  }

  startTimeout(maxWaitMs: number): void {
    const message = `Lock "${this.call.name}" was not acquired within maxWaitMs (${maxWaitMs}).`;
    this.cancelTimeout = this.host.registry.clock.after(maxWaitMs, () =>
      this.rejectIfWaiting(new HeddleError('timeout', message)),
    );
  }

  /** Handles an abort of the caller's `signal`. A running routine holds the lock until it returns. */
  abort(signal: AbortSignal): void {
    if (this.abortController) this.abortRoutine(signal.reason);
    else this.rejectIfWaiting(createAbortError(signal));
  }

  applyStatus(status: ClaimStatus | undefined): void {
    const { name } = this.call;
    if (this.abortController) {
      if (status?.is === 'holder' && status.grant === this.grant)
        this.validForMs = this.getValidityMs(status.holdMs);
      else
        this.expireGrant(createLeaseLostError(`The arbiter revoked grant ${this.grant} of lock "${name}"`));
    } else if (status?.is === 'holder') this.acceptGrant(status);
    else if (status?.is === 'queued' && status.blocked && this.call.isTry) {
      if (this.endClaim('waiting')) this.call.resolve(null);
    } else if (status?.is === 'queued') {
      this.claim.ticket ??= status.ticket;
      if (status.offered) this.host.registry.scheduleFlush();
    } else if (status?.is === 'refused') {
      const code = status.reason === 'queue-full' ? 'queue-full' : 'limit-exceeded';
      const message = `The arbiter rejected lock "${name}" (${status.reason}); reduce the number of concurrent lock() calls.`;
      this.rejectIfWaiting(new HeddleError(code, message));
    }
  }

  expireGrant(error: HeddleError): void {
    if (!this.endClaim('lost')) return;
    this.abortRoutine(error);
    for (const pushId of this.pendingPushesById.keys())
      this.host.pushResolversById.get(pushId)?.(serializeFault(error));
    this.call.reject(error);
  }

  rejectIfWaiting(error: HeddleError): void {
    if (!this.abortController && this.endClaim('waiting')) this.call.reject(error);
  }

  private abortRoutine(reason: unknown): void {
    this.runInCallerContext(() => this.abortController?.abort(reason));
  }

  /** If `maxHoldMs` limits `holdMs`, the margin is at most `maxHoldMs / 10`: a short hold has little clock drift. */
  private getValidityMs(holdMs: number): number {
    const isCapped = holdMs < LEASE_MS;
    return holdMs - (isCapped ? Math.min(LEASE_MARGIN_MS, this.call.maxHoldMs / 10) : LEASE_MARGIN_MS);
  }

  private acceptGrant({ grant, holdMs, value, predecessor }: ClaimStatus & { is: 'holder' }): void {
    const { registry } = this.host;
    const validForMs = this.getValidityMs(holdMs);
    const isExpired = registry.getRemainingMs(validForMs) <= 0;
    if (isExpired && holdMs < LEASE_MS) {
      const reason = `maxHoldMs (${this.call.maxHoldMs}) elapsed before the grant was received`;
      this.rejectIfWaiting(createLeaseLostError(reason));
    } else if (isExpired || value === undefined) registry.scheduleFlush();
    else {
      this.validForMs = validForMs;
      this.grant = grant;
      this.claim.state = 'holding';
      this.abortController = registry.createLeaseAbortController(this);
      const { signal } = this.abortController;
      // The hold may end before the next heartbeat. Send `probeWithinMs` to the agent, whose timers are not throttled.
      if (holdMs < LEASE_MS) registry.scheduleFlush();
      this.runInCallerContext(() => this.runRoutine(signal, value, predecessor));
    }
  }

  private async runRoutine(
    signal: AbortSignal,
    encodedValue: string | null,
    predecessor: LockContext['predecessor'],
  ): Promise<void> {
    const { call, grant, host } = this;
    let outcome: { result: unknown } | { error: unknown };
    try {
      // Awaited even if `encodedValue` is null, so that the routine never runs inside `ClaimRegistry.handleStatus`.
      const value = await (encodedValue === null
        ? undefined
        : decodeLockValue(host.cipher, call.name, encodedValue));
      if (signal.aborted) throw createAbortError(signal);
      outcome = {
        result: await call.routine({
          grant,
          signal,
          value,
          predecessor,
          push: (newValue) => this.pushValue(newValue),
        }),
      };
    } catch (error) {
      outcome = { error };
    }
    while (this.pendingPushesById.size > 0) await Promise.all(this.pendingPushesById.values());
    host.registry.expireIfOverdue(this);
    if (this.endClaim('finished')) {
      if ('error' in outcome) call.reject(outcome.error);
      else call.resolve(outcome.result);
    } else if ('error' in outcome && !isCausedByAbort(outcome.error, signal)) {
      // `expireGrant` has already rejected the call, so the caller cannot receive this error.
      console.error(
        `Heddle: the routine of lock "${call.name}" threw after grant ${grant} ended:`,
        outcome.error,
      );
    }
  }

  private async pushValue(newValue: unknown): Promise<void> {
    const { registry, cipher, pushResolversById } = this.host;
    const { grant } = this;
    const { name } = this.call;
    registry.expireIfOverdue(this);
    if (this.hasEnded) throw createLeaseLostError(`Cannot push to lock "${name}": grant ${grant} has ended`);
    const pendingEncoding = encodeLockValue(cipher, name, newValue);
    const pushId = registry.allocateId();
    const order = ++this.pushCount;
    const { promise: acknowledgement, resolve } = Promise.withResolvers<Fault | null>();
    pushResolversById.set(pushId, resolve);
    this.pendingPushesById.set(pushId, acknowledgement);
    Promise.resolve(pendingEncoding)
      .then(
        (value) =>
          this.hasEnded || registry.sendCommand({ type: 'push', id: pushId, name, grant, order, value }),
      )
      .catch((error) => resolve(convertToFault(error, 'internal-error')));
    const fault = await acknowledgement;
    pushResolversById.delete(pushId);
    this.pendingPushesById.delete(pushId);
    if (!fault) return;
    const error = createErrorFromFault(fault);
    if (fault.code === 'lease-lost') this.expireGrant(error);
    throw error;
  }

  /** Removes the claim with `finalState`. Returns false if it had already ended. */
  private endClaim(finalState: 'waiting' | 'finished' | 'lost'): boolean {
    if (this.hasEnded) return false;
    this.hasEnded = true;
    this.cancelTimeout?.();
    this.validForMs = undefined;
    this.claim.state = finalState;
    this.host.registry.removeHandle(this, finalState !== 'waiting');
    this.host.handleCallEnded(this);
    return true;
  }
}
