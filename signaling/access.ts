import { hash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import proxyAddress from 'proxy-addr';
import type { Arbiter } from '../src/arbiter/service/arbiter.ts';
import { createArgumentError } from '../src/base/check.ts';
import type { Settings } from './options.ts';

const RATE_WINDOW_MS = 60_000;
/**
 * How long a client that reached a rate limit is blocked. It is blocked again if it is still at the limit.
 */
const BLOCK_DURATION_MS = 15_000;

export function isLocalhost(url: string): boolean {
  return /^(.+\.)?localhost$|^127\.0\.0\.1$|^\[::1\]$/.test(URL.parse(url)?.hostname ?? '');
}

/**
 * Allows localhost, `allowedOrigins` and same-origin requests. A same-origin request needs HTTPS or an IP
 * address: over HTTP, any site can resolve its own host name to this machine (DNS rebinding).
 */
export function isOriginAllowed(
  { origin, host }: IncomingMessage['headers'],
  allowedOrigins: readonly string[],
): boolean {
  // Browsers always send Origin. Other clients can forge it, so only the access token authenticates them.
  if (origin === undefined || allowedOrigins.includes('*') || allowedOrigins.includes(origin)) return true;
  if (isLocalhost(origin)) return true;
  const url = URL.parse(origin);
  if (!url || url.host !== host) return false;
  return url.protocol === 'https:' || isIP(url.hostname.replace(/^\[|\]$/g, '')) !== 0;
}

/**
 * Returns a function that maps a request to its rate-limit key: the client's IPv4 address or IPv6 /64 prefix.
 */
export function createClientKeyResolver(trustProxy: string[]): (request: IncomingMessage) => string {
  let isTrustedProxy: ReturnType<typeof proxyAddress.compile>;
  try {
    isTrustedProxy = proxyAddress.compile(trustProxy);
  } catch {
    throw createArgumentError(
      'trustProxy',
      'addresses or subnets such as loopback or 10.0.0.0/8',
      trustProxy.join(),
    );
  }
  return (request) => {
    const addressText = proxyAddress(request, isTrustedProxy);
    if (!ipaddr.isValid(addressText)) return 'unknown';
    const address = ipaddr.process(addressText);
    if (!('parts' in address)) return address.toString();
    return `${new ipaddr.IPv6([...address.parts.slice(0, 4), 0, 0, 0, 0])}/64`;
  };
}

/**
 * Rate-limits clients with the arbiter's meter, which all instances share. The meter is updated
 * asynchronously and blocks a client afterwards, so a join never waits for the store and succeeds during a
 * store outage.
 */
export class ClientThrottle {
  private readonly blockedClientKeys = new Set<string>();
  private readonly arbiter: Pick<Arbiter, 'addToMeter'>;
  private readonly settings: Pick<Settings, 'limits' | 'token'>;

  constructor(arbiter: Pick<Arbiter, 'addToMeter'>, settings: Pick<Settings, 'limits' | 'token'>) {
    this.arbiter = arbiter;
    this.settings = settings;
  }

  isBlocked(clientKey: string): boolean {
    return this.blockedClientKeys.has(clientKey);
  }

  recordConnection(clientKey: string): void {
    this.incrementMeter('connections', clientKey, this.settings.limits.connectionsPerMinute);
  }

  /**
   * Returns whether `token` is valid. An incorrect token counts towards `failedAuthsPerMinute`; a missing one
   * does not.
   */
  verifyToken(clientKey: string, token: string | undefined): boolean {
    const expectedToken = this.settings.token;
    if (expectedToken === undefined) return true;
    if (token === undefined) return false;
    if (timingSafeEqual(hash('sha256', token, 'buffer'), hash('sha256', expectedToken, 'buffer')))
      return true;
    this.incrementMeter('failed-auths', clientKey, this.settings.limits.failedAuthsPerMinute);
    return false;
  }

  private incrementMeter(meterName: string, clientKey: string, limit: number): void {
    this.arbiter.addToMeter(`${meterName}:${clientKey}`, 1, { windowMs: RATE_WINDOW_MS, limit }).then(
      ({ used }) => {
        if (used < limit || this.isBlocked(clientKey)) return;
        this.blockedClientKeys.add(clientKey);
        setTimeout(() => this.blockedClientKeys.delete(clientKey), BLOCK_DURATION_MS).unref();
      },
      // The arbiter reports store errors through its `onError` callback.
      () => {},
    );
  }
}
