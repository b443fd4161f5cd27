import type { RedisOptions } from 'ioredis';
import { HeddleError } from '../../src/base/errors.ts';

const SENTINEL_URL_PATTERN =
  /^(?<scheme>rediss?)\+sentinel:\/\/(?<credentials>[^/]*@)?(?<hosts>[^/@]+)\/(?<name>[^/?]+)(?<rest>.*)$/;
const SENTINEL_PORT = 26_379;

/**
 * Converts `redisUrl` to the arguments of ioredis. A URL such as `redis+sentinel://a:26379,b:26379/name/0` names the
 * sentinels and their primary; its credentials and database are those of the primary.
 */
export function parseRedisUrl(
  redisUrl: string,
): [
  url: string,
  options: Pick<
    RedisOptions,
    'sentinels' | 'name' | 'failoverDetector' | 'enableTLSForSentinelMode' | 'sentinelTLS'
  >,
] {
  const {
    scheme,
    credentials = '',
    hosts,
    name = '',
    rest,
  } = SENTINEL_URL_PATTERN.exec(redisUrl)?.groups ?? {};
  const addresses = hosts?.split(',').map((host) => URL.parse(`redis://${host.trim()}`));
  if (!addresses?.every((address) => address?.hostname)) return [redisUrl, {}];
  const sentinels = (addresses as URL[]).map(({ hostname, port }) => ({
    host: hostname.replace(/^\[|\]$/g, ''),
    port: Number(port || SENTINEL_PORT),
  }));
  const tlsOptions = scheme === 'rediss' && { enableTLSForSentinelMode: true, sentinelTLS: {} };
  return [
    `${scheme}://${credentials}${addresses[0]?.host}${rest}`,
    { sentinels, name, failoverDetector: true, ...tlsOptions },
  ];
}

/**
 * Validates a `redis://` or `rediss://` URL, a Sentinel URL, a `host:port` pair or a Unix socket path. ioredis itself falls
 * back to localhost or database 0 on malformed input. The error message omits `redisUrl`, which can contain a
 * password.
 */
export function checkRedisUrl(redisUrl: unknown): void {
  const validationError =
    typeof redisUrl === 'string' ? findUrlError(parseRedisUrl(redisUrl)[0]) : 'is not a string';
  if (!validationError) return;
  const message = `redisUrl ${validationError}; expected redis[s]://[user:password@]host[:port][/database], or redis[s]+sentinel://[user:password@]host[:port],…/name[/database].`;
  throw new HeddleError('invalid-argument', message);
}

function findUrlError(redisUrl: string): string | undefined {
  const scheme = /^([a-z][\w+.-]*:)?\/\//i.exec(redisUrl)?.[0];
  if (scheme && !['redis://', 'rediss://', '//'].includes(scheme)) return `has the scheme ${scheme}`;
  const url = URL.parse(`redis://${redisUrl.slice(scheme?.length)}`);
  if (!url) return 'is not a valid URL';
  const isSocketPath = !scheme && redisUrl.startsWith('/');
  if (!url.hostname && !isSocketPath) return 'has no host';
  if (/%(?![\da-f]{2})/i.test(`${url.username}:${url.password}`)) return 'has a % that is not encoded as %25';
  const pathIndex = isSocketPath ? '' : url.pathname.replace(/^\/|\/$/g, '');
  if (pathIndex && !scheme) return 'has a database index but no scheme';
  const databaseIndexes = new Set([...(pathIndex ? [pathIndex] : []), ...url.searchParams.getAll('db')]);
  if (databaseIndexes.size > 1) return 'has more than one database index';
  if (databaseIndexes.values().some((index) => !/^\d{1,9}$/.test(index))) {
    return 'has a database index that is not a non-negative integer';
  }
  return undefined;
}
