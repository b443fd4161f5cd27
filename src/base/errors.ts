/** Stable values of `HeddleError.code`, documented in `docs/errors.md`. */
export type ErrorCode =
  | 'invalid-argument'
  | 'unknown-option'
  | 'unknown-lane'
  | 'unknown-edge'
  | 'unknown-budget'
  | 'budget-deleted'
  | 'invalid-topology'
  | 'overflow'
  | 'cost-exceeds-reservation'
  | 'cost-exceeds-budget'
  | 'queue-full'
  | 'timeout'
  | 'aborted'
  | 'lane-removed'
  | 'conflict'
  | 'closed'
  | 'storage-failed'
  | 'storage-corrupt'
  | 'storage-version'
  | 'identity-copied'
  | 'genesis-mismatch'
  | 'not-recoverable'
  | 'arbiter-unreachable'
  | 'lease-lost'
  | 'refused'
  | 'limit-exceeded'
  | 'room-full'
  | 'unauthorized'
  | 'wire-version'
  | 'insecure-context'
  | 'worker-failed'
  | 'internal-error';

export type WaitReason =
  /** The units are earmarked, spent or not yet renewed. */
  | 'no-units'
  /** Other lanes or members are below their share, and are served first. */
  | 'over-share'
  | 'paused'
  /** `burst` allows no further start yet. */
  | 'burst'
  /** The lane, or a lane that contains it, has used its `max`. */
  | 'lane-max'
  /** The remaining units are `reserved` for other lanes. */
  | 'reserved'
  /** The required units are held by an unreachable member or arbiter. */
  | 'unreachable'
  /** This member's lease has ended, and the arbiter has not renewed it. */
  | 'lease-expired'
  /** `setAutomatic(false)` is in effect. */
  | 'manual';

export class HeddleError extends Error {
  override readonly name = 'HeddleError';
  readonly code: ErrorCode;
  /** For a `timeout` of a budget request: why it was waiting. */
  declare readonly reason?: WaitReason;
  /** For such a `timeout`: an estimate of the further wait, if there is one. */
  declare readonly retryAfterMs?: number;

  constructor(
    code: ErrorCode,
    message: string,
    options?: ErrorOptions & Pick<Fault, 'reason' | 'retryAfterMs'>,
  ) {
    super(message, options);
    this.code = code;
    if (options?.reason) this.reason = options.reason;
    if (options?.retryAfterMs !== undefined) this.retryAfterMs = options.retryAfterMs;
  }
}

/** A serializable error, used in snapshots and in messages between threads or processes. */
export interface Fault {
  code: ErrorCode;
  message: string;
  reason?: WaitReason;
  retryAfterMs?: number;
}

export function serializeFault({ code, message, reason, retryAfterMs }: Fault): Fault {
  return { code, message, ...(reason && { reason }), ...(retryAfterMs !== undefined && { retryAfterMs }) };
}

export function convertToFault(error: unknown, defaultCode: ErrorCode): Fault {
  if (error instanceof HeddleError) return serializeFault(error);
  return { code: defaultCode, message: error instanceof Error ? error.message : String(error) };
}

export function createErrorFromFault({ code, message, reason, retryAfterMs }: Fault): HeddleError {
  return new HeddleError(code, message, { reason, retryAfterMs });
}

export function createAbortError(signal: AbortSignal): HeddleError {
  return new HeddleError('aborted', 'The signal was aborted.', { cause: signal.reason });
}

export function createClosedError(): HeddleError {
  return new HeddleError(
    'closed',
    'This member has left the cluster; call joinCluster() to create a new member.',
  );
}

export function createDeletedError(budgetName: string): HeddleError {
  return new HeddleError(
    'budget-deleted',
    `Budget "${budgetName}" was deleted; pass a spec to budget() to create it again.`,
  );
}

/** Whether `fault.code` is a `storage-` code. Unlike other faults that halt a member, these may be transient. */
export function isStorageFault(fault: Fault | undefined): boolean {
  return fault?.code.startsWith('storage-') ?? false;
}
