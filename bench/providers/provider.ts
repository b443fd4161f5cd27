import { createQuota, type Quota, type QuotaSpec } from './quotas.ts';

export interface ProviderSpec {
  requests: QuotaSpec;
  tokens?: QuotaSpec;
  /** Also enforces `requests` pro rata in any period of this length. No header reports that limit. */
  enforcementPeriodMs?: number;
}

export interface Arrival {
  atMs: number;
  isAccepted: boolean;
  usedTokens: number;
}

/** Returns the request limit with the shortest window that the provider enforces. */
export function getEnforcedRequestLimit({ requests, enforcementPeriodMs }: ProviderSpec): QuotaSpec {
  const windowMs = enforcementPeriodMs ?? requests.windowMs;
  return { ...requests, units: (requests.units * windowMs) / requests.windowMs, windowMs };
}

/** The accounting of a provider: debits a call on arrival, and corrects its tokens when it ends. */
export class Provider {
  readonly arrivals: Arrival[] = [];
  readonly requests: Quota;
  readonly tokens: Quota | undefined;
  private readonly enforcedRequests: Quota;

  constructor(spec: ProviderSpec, resetAtMs: number) {
    this.requests = createQuota(spec.requests, resetAtMs);
    this.enforcedRequests = createQuota(getEnforcedRequestLimit(spec), resetAtMs);
    this.tokens = spec.tokens && createQuota(spec.tokens, resetAtMs);
  }

  /** Returns 0 if a call with `estimatedTokens` would be accepted at `nowMs`. */
  getWaitMs(nowMs: number, estimatedTokens: number): number {
    return Math.max(
      this.requests.getWaitMs(nowMs, 1),
      this.enforcedRequests.getWaitMs(nowMs, 1),
      this.tokens?.getWaitMs(nowMs, estimatedTokens) ?? 0,
    );
  }

  /** Returns the function to call when the response ends, or null if the call is rejected, which is free. */
  receiveCall(nowMs: number, estimatedTokens: number, usedTokens: number): ((nowMs: number) => void) | null {
    const isAccepted = this.getWaitMs(nowMs, estimatedTokens) === 0;
    this.arrivals.push({ atMs: nowMs, isAccepted, usedTokens });
    if (!isAccepted) return null;
    this.requests.debit(nowMs, 1);
    this.enforcedRequests.debit(nowMs, 1);
    const correctTokens = this.tokens?.debit(nowMs, estimatedTokens);
    return (endedAtMs) => correctTokens?.(endedAtMs, usedTokens);
  }
}
