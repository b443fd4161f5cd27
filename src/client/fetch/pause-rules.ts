import { computeBackoffMs } from '../../base/random.ts';
import type { FetchHost } from './fetch-host.ts';
import {
  findExhaustedQuotas,
  type HeaderTime,
  parseDate,
  parseNumber,
  parseRetryAfter,
  type Quota,
} from './rate-limit-headers.ts';
import { canBeSecondaryLimit, hasSecondaryLimitMessage, isFromGitHub } from './secondary-limit.ts';

/** Upper bound on a delay from a header, so that an erroneous value cannot stop a room indefinitely. */
export const PAUSE_MS_MAX = 24 * 60 * 60 * 1000;
const BACKOFF_INITIAL_MS = 1_000;
const BACKOFF_MAX_MS = 60_000;
/** GitHub requires one minute, and exponentially more if the limit is exceeded again. */
const SECONDARY_LIMIT_INITIAL_MS = 60_000;
const SECONDARY_LIMIT_MAX_MS = 16 * 60_000;
/** After a rejection, the longest wait for a full bucket, unless the request itself needs a longer one. */
const REFILL_WAIT_MS_MAX = 10 * 60_000;
/** After a success, the longest wait for a bucket of unknown size. */
const UNKNOWN_BUCKET_WAIT_MS_MAX = 1000;
/** A server is assumed to compute its headers within this time after a request is sent. */
const TRANSIT_MS_MAX = 250;
/** Too many requests; Groq's flex capacity; unavailable; Anthropic's overload. */
const REJECTION_STATUSES = [429, 498, 503, 529];

export interface SentRequest {
  /** The largest cost that the request reserved. */
  cost: number;
  /** The time from sending the request to receiving the headers. */
  elapsedMs: number;
  /** The number of consecutive rounds of requests that were rejected before it. */
  rejectionCount: number;
}

export interface PauseDecision {
  durationMs: number;
  /** Completes the sentence "HOST responded STATUS". */
  explanation: string;
  /** False if the server accepted the request, and only reported that it has no quota left. */
  isRejection: boolean;
}

/** The time until `quota` allows the next request, given the time until its reset. */
function computeQuotaWaitMs(
  quota: Quota,
  resetMs: number,
  request: SentRequest,
  isRejection: boolean,
): number {
  const { remaining, limit, isBucket, countsTokens, reset } = quota;
  if (!isBucket)
    return isRejection || reset?.isAbsolute
      ? resetMs
      : resetMs - Math.max(0, request.elapsedMs - TRANSIT_MS_MAX);
  const requiredUnits = isRejection && countsTokens ? request.cost : 1;
  const refillMs = resetMs * Math.min(1, (requiredUnits - remaining) / (limit - remaining));
  // A rejection shows that the budget admits more than the server does, and a bucket loses nothing while it fills.
  if (isRejection) return Math.max(refillMs || 0, Math.min(resetMs, REFILL_WAIT_MS_MAX));
  // An empty bucket is the normal state when the whole limit is in use, so only the next unit is awaited.
  return (refillMs || Math.min(resetMs, UNKNOWN_BUCKET_WAIT_MS_MAX)) - request.elapsedMs;
}

/** Applies the built-in rules to `response`. Resolves to undefined if it requires no pause. */
export async function decidePause(
  response: Response,
  request: SentRequest,
  { clock, random, getArbiterTimeMs }: Pick<FetchHost, 'clock' | 'random' | 'getArbiterTimeMs'>,
): Promise<PauseDecision | undefined> {
  // A test double of `fetch` may return only a status and a body.
  const { status, headers = new Headers() } = response;
  const hasRejectionStatus = REJECTION_STATUSES.includes(status);
  // The quota in a response from a shared cache is outdated.
  if (!hasRejectionStatus && parseNumber(headers.get('age')) > 0) return undefined;
  const quotas = findExhaustedQuotas(headers, hasRejectionStatus ? request.cost : 1);
  // Elsewhere, `Retry-After` is a polling interval or the end of a window. GitHub also sends it with status 403 and, for GraphQL, 200.
  const acceptsRetryAfter =
    hasRejectionStatus || status === 403 || quotas.length > 0 || (status === 200 && isFromGitHub(headers));
  const retryAfter = acceptsRetryAfter ? parseRetryAfter(headers) : undefined;
  const isRejection =
    hasRejectionStatus || (status === 403 && (quotas.length > 0 || headers.has('retry-after')));

  // The device's clock may be wrong, and CORS hides `Date` unless the API exposes it.
  const serverNowMs = [retryAfter, ...quotas.map(({ reset }) => reset)].some((time) => time?.isAbsolute)
    ? parseDate(headers.get('date')) || (await getArbiterTimeMs())
    : 0;
  const getDelayMs = ({ valueMs, isAbsolute }: HeaderTime): number =>
    valueMs - (isAbsolute ? serverNowMs : 0);
  const createDecision = (delayMs: number, { headerName }: HeaderTime): PauseDecision => ({
    durationMs: Math.min(Math.ceil(delayMs), PAUSE_MS_MAX),
    explanation: `with ${headerName}.`,
    isRejection,
  });
  if (retryAfter && getDelayMs(retryAfter) > 0) return createDecision(getDelayMs(retryAfter), retryAfter);
  let decision: PauseDecision | undefined;
  for (const quota of quotas) {
    if (!quota.reset) continue;
    const waitMs = computeQuotaWaitMs(quota, getDelayMs(quota.reset), request, isRejection);
    if (waitMs > (decision?.durationMs ?? 0)) decision = createDecision(waitMs, quota.reset);
  }
  if (decision) return decision;

  const { rejectionCount } = request;
  const isSecondaryLimit =
    quotas.length === 0 &&
    canBeSecondaryLimit(status, headers) &&
    ((status === 429 && isFromGitHub(headers)) || (await hasSecondaryLimitMessage(response, clock)));
  if (isSecondaryLimit) {
    const durationMs = Math.min(SECONDARY_LIMIT_INITIAL_MS * 2 ** rejectionCount, SECONDARY_LIMIT_MAX_MS);
    return { durationMs, explanation: "for GitHub's secondary rate limit.", isRejection: true };
  }
  if (!isRejection) return undefined;
  const corsHint = response.type === 'cors' ? ' CORS hides Retry-After unless the API exposes it.' : '';
  return {
    durationMs: Math.ceil(computeBackoffMs(rejectionCount, BACKOFF_INITIAL_MS, BACKOFF_MAX_MS, random)),
    explanation: `with no usable Retry-After; backing off exponentially.${corsHint}`,
    isRejection,
  };
}
