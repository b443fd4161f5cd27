import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import { SHARD_MEMBERS_MAX } from '../src/arbiter/shards/shard-assignment.ts';
import { checkInteger, checkName, checkOptions, createArgumentError } from '../src/base/check.ts';
import { HeddleError } from '../src/base/errors.ts';
import { checkIceUrl } from '../src/protocol/ice-servers.ts';
import { SHARDS_MAX } from '../src/protocol/shards.ts';
import { checkRedisUrl } from './stores/redis-url.ts';

const MIB = 1024 * 1024;

/** `docs/deployment.md` describes the effect of exceeding each limit. */
const DEFAULT_LIMITS = {
  members: 1_024,
  rooms: 5_000,
  connections: 20_000,
  connectionsPerAddress: 4_096,
  connectionsPerMinute: 12_000,
  failedAuthsPerMinute: 20,
  messagesPerSecond: 50_000,
  bytesPerSecond: 32 * MIB,
  backlogBytes: 8 * MIB,
  totalBacklogBytes: 256 * MIB,
};
export type Limits = typeof DEFAULT_LIMITS;

const LOG_LEVELS = ['debug', 'info', 'warn', 'error', 'silent'] as const;

/** Middleware that replaces `appDir`. It also handles WebSocket upgrades on paths other than `/signal`. */
export interface MountedApp {
  handle(request: IncomingMessage, response: ServerResponse, next: () => void): void;
  close(): unknown;
}

export interface TurnOptions {
  urls: string[];
  /** The secret shared with the TURN servers: coturn's `static-auth-secret`. */
  secret: string;
  /** Lifetime of a TURN credential, in seconds. Default 3600. */
  ttlSeconds?: number;
}

export interface ServerOptions {
  /** TCP port to listen on. Default 5173; 0 selects an ephemeral port. */
  port?: number;
  /** Address to listen on. Default 127.0.0.1. */
  host?: string;
  /** Directory for the embedded store and the self-signed certificate. Default `.heddle`. */
  dataDir?: string;
  /** Stores pages in Redis. Instances that use the same Redis database form one cluster. */
  redisUrl?: string;
  /** Directory that contains the console's build output. */
  appDir?: string;
  mount?(server: Server): Promise<MountedApp>;
  /** Origins allowed in addition to the server's origin and localhost. `*` allows all origins. */
  origins?: string[];
  /** Access token required from members and for `/metrics`. */
  token?: string;
  /** Paths of PEM files, or `self-signed` to generate a certificate in `dataDir`. */
  tls?: 'self-signed' | { cert: string; key: string };
  stunUrls?: string[];
  turn?: TurnOptions;
  /** Addresses or subnets of the reverse proxies whose `X-Forwarded-For` header is trusted. */
  trustProxy?: string[];
  limits?: Partial<Limits>;
  /** Grace period in which a new store issues no grants. Reduce it only if no member predates the store. */
  graceMs?: number;
  /** Minimum level of the JSON log on stderr. Default `silent`. */
  logLevel?: (typeof LOG_LEVELS)[number];
}

type DefaultedOptionName = 'port' | 'host' | 'dataDir' | 'origins' | 'stunUrls' | 'trustProxy' | 'logLevel';
export type Settings = ServerOptions &
  Required<Pick<ServerOptions, DefaultedOptionName>> & { limits: Limits };

const OPTION_NAMES: (keyof ServerOptions)[] = [
  'port',
  'host',
  'dataDir',
  'redisUrl',
  'appDir',
  'mount',
  'origins',
  'token',
  'tls',
  'stunUrls',
  'turn',
  'trustProxy',
  'limits',
  'graceMs',
  'logLevel',
];
const PATH_LENGTH_MAX = 4096;

/** Validates `options` and applies the defaults. */
export function resolveSettings(options: ServerOptions): Settings {
  checkOptions('options', options, OPTION_NAMES);
  const { port = 5173, host = '127.0.0.1', dataDir = '.heddle', logLevel = 'silent' } = options;
  const { origins = [], stunUrls = [], trustProxy = [], limits = {}, token, tls, turn } = options;
  if (!LOG_LEVELS.includes(logLevel))
    throw createArgumentError('logLevel', `one of ${LOG_LEVELS.join(', ')}`, logLevel);
  if (token !== undefined) checkSecret('token', token);
  if (tls !== undefined && tls !== 'self-signed') {
    checkOptions('tls', tls, ['cert', 'key']);
    checkName('tls.cert', tls.cert, PATH_LENGTH_MAX);
    checkName('tls.key', tls.key, PATH_LENGTH_MAX);
  }
  for (const url of checkList('stunUrls', stunUrls)) checkIceUrl('stunUrls', url, 'stun');
  if (turn !== undefined) checkTurnOptions(turn);
  if (options.redisUrl !== undefined) checkRedisUrl(options.redisUrl);
  if (options.graceMs !== undefined) checkInteger('graceMs', options.graceMs);
  checkOptions('limits', limits, Object.keys(DEFAULT_LIMITS));
  for (const [name, limit] of Object.entries(limits))
    checkInteger(`limits.${name}`, limit, 1, name === 'members' ? SHARDS_MAX * SHARD_MEMBERS_MAX : undefined);
  return {
    ...options,
    port: checkInteger('port', port, 0, 65_535),
    host: checkName('host', host),
    dataDir: checkName('dataDir', dataDir, PATH_LENGTH_MAX),
    origins: checkList('origins', origins).map(normalizeOrigin),
    trustProxy: checkList('trustProxy', trustProxy),
    limits: { ...DEFAULT_LIMITS, ...limits },
    stunUrls,
    logLevel,
  };
}

function checkList(field: string, list: string[]): string[] {
  if (!Array.isArray(list)) throw createArgumentError(field, 'an array of strings', list);
  return list;
}

function checkSecret(field: string, secret: unknown): void {
  if (typeof secret !== 'string' || secret === '') {
    throw new HeddleError('invalid-argument', `${field} must be a non-empty string.`);
  }
}

function checkTurnOptions(turn: TurnOptions): void {
  checkOptions('turn', turn, ['urls', 'secret', 'ttlSeconds']);
  for (const url of checkList('turn.urls', turn.urls)) checkIceUrl('turn.urls', url, 'turn');
  checkSecret('turn.secret', turn.secret);
  if (turn.ttlSeconds !== undefined) checkInteger('turn.ttlSeconds', turn.ttlSeconds, 1);
}

/** Returns `origin` in the form of an `Origin` header: lowercase, with no path and no default port. */
function normalizeOrigin(origin: string): string {
  if (origin === '*') return origin;
  const url = URL.parse(origin);
  if (!url?.host || url.host.includes('*')) {
    throw createArgumentError('origins', 'origins such as https://app.example.com, or *', origin);
  }
  return `${url.protocol}//${url.host}`;
}
