import parseDuration from 'parse-duration';
import { ParseError, parseDictionary, parseList } from 'structured-headers';

/** A numeric reset is a delay in seconds, or a Unix time in seconds or milliseconds, by its magnitude. */
const EPOCH_SECONDS_MIN = 1e9;
const EPOCH_MS_MIN = 1e12;
/** On every plan, Shopify's REST bucket drains in this time. */
const SHOPIFY_DRAIN_MS = 20_000;

/** A delay, or a Unix time on the server's clock. */
export interface HeaderTime {
  headerName: string;
  valueMs: number;
  isAbsolute: boolean;
}

/** The state of one of the server's limits. A count that the server does not send is NaN. */
export interface Quota {
  remaining: number;
  limit: number;
  reset: HeaderTime | undefined;
  /** If true, the quota refills continuously, and `reset` is the time at which it is full. */
  isBucket: boolean;
  countsTokens: boolean;
}

/** Returns NaN unless `headerValue` is a decimal number. A header that a proxy repeated has the value "7, 7". */
export function parseNumber(headerValue: string | null): number {
  return Number(/^\d+(\.\d+)?(?=[,;]|$)/.exec(headerValue ?? '')?.[0]);
}

/** Returns NaN unless `headerValue` is an RFC 3339 or HTTP date. HTTP dates are in GMT, but asctime omits the zone. */
export function parseDate(headerValue: string | null): number {
  const text = headerValue ?? '';
  if (/^\d{4}-\d\d-\d\dT/.test(text)) return Date.parse(text);
  return /^[a-z]{3}/i.test(text) ? Date.parse(`${text.replace(/ GMT$/, '')} GMT`) : Number.NaN;
}

function createTime(headerName: string, valueMs: number, isAbsolute = false): HeaderTime | undefined {
  return valueMs > 0 ? { headerName, valueMs, isAbsolute } : undefined;
}

export function parseRetryAfter(headers: Headers): HeaderTime | undefined {
  const headerValue = headers.get('retry-after');
  return (
    createTime('retry-after-ms', parseNumber(headers.get('retry-after-ms'))) ??
    createTime('Retry-After', parseNumber(headerValue) * 1000) ??
    createTime('Retry-After', parseDate(headerValue), true)
  );
}

/** Accepts a number, a date, or a Go duration such as `6m0s`. */
function parseReset(headers: Headers, headerName: string): HeaderTime | undefined {
  const headerValue = headers.get(headerName);
  if (!headerValue) return undefined;
  const count = parseNumber(headerValue);
  if (count >= 0)
    return createTime(headerName, count < EPOCH_MS_MIN ? count * 1000 : count, count >= EPOCH_SECONDS_MIN);
  return (
    createTime(headerName, parseDate(headerValue), true) ??
    createTime(headerName, parseDuration(headerValue.split(',')[0]) ?? 0)
  );
}

/** Parses the header `remainingName`, and those whose names have `limit` or `reset` in the position of `remaining`. */
function parseQuotaHeaders(headers: Headers, remainingName: string): Quota {
  const getName = (field: string): string => remainingName.replace('remaining', field);
  return {
    remaining: parseNumber(headers.get(remainingName)),
    limit: parseNumber(headers.get(getName('limit'))),
    reset: parseReset(headers, getName('reset-after')) ?? parseReset(headers, getName('reset')),
    // OpenAI, Anthropic and the APIs that imitate them.
    isBucket: /requests|tokens/.test(remainingName),
    countsTokens: remainingName.includes('tokens'),
  };
}

/** Parses the IETF `RateLimit` field: a list of policies or, in draft 7, one dictionary. */
function parseRateLimitField(headerValue: string): Quota[] {
  const createQuota = (remaining: unknown, resetSeconds: unknown): Quota => ({
    remaining: typeof remaining === 'number' ? remaining : Number.NaN,
    limit: Number.NaN,
    reset: createTime('RateLimit', typeof resetSeconds === 'number' ? resetSeconds * 1000 : 0),
    isBucket: false,
    countsTokens: false,
  });
  try {
    if (!/^\w+=/.test(headerValue))
      return parseList(headerValue).map(([, parameters]) =>
        createQuota(parameters.get('r'), parameters.get('t')),
      );
    const members = parseDictionary(headerValue);
    return [createQuota(members.get('remaining')?.[0], members.get('reset')?.[0])];
  } catch (error) {
    // RFC 9651 requires that a malformed field is ignored.
    if (error instanceof ParseError) return [];
    throw error;
  }
}

/** `headerValue` has the form `used/size`. */
function parseShopifyCallLimit(headerName: string, headerValue: string): Quota {
  const [used = Number.NaN, limit = Number.NaN] = headerValue.split('/').map(parseNumber);
  const reset = createTime(headerName, (SHOPIFY_DRAIN_MS * used) / limit);
  return { remaining: limit - used, limit, reset, isBucket: true, countsTokens: false };
}

/** Returns the quotas in `headers` that have no request left, or fewer than `tokenCost` tokens. */
export function findExhaustedQuotas(headers: Headers, tokenCost: number): Quota[] {
  const quotas: Quota[] = [];
  for (const [name, value] of Array.from(headers)) {
    if (name === 'ratelimit') quotas.push(...parseRateLimitField(value));
    else if (name === 'x-shopify-shop-api-call-limit') quotas.push(parseShopifyCallLimit(name, value));
    else if (/rate-?limit.*-remaining/.test(name) && parseNumber(value) < tokenCost)
      quotas.push(parseQuotaHeaders(headers, name));
  }
  return quotas.filter(({ remaining, countsTokens }) => remaining < (countsTokens ? tokenCost : 1));
}
