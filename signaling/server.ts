import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { type AddressInfo, isIPv6 } from 'node:net';
import { networkInterfaces } from 'node:os';
import { createArbiter } from '../src/arbiter/service/arbiter.ts';
import { systemClock } from '../src/base/clock.ts';
import { ClientThrottle, createClientKeyResolver, isLocalhost } from './access.ts';
import { Gateway, rejectUpgrade } from './gateway.ts';
import { createHealthCheck } from './health.ts';
import { Hub } from './hub.ts';
import { resolveSettings, type ServerOptions, type Settings } from './options.ts';
import { createRequestListener, createStaticHandler, getRequestPath } from './routes.ts';
import { createTelemetry } from './telemetry.ts';
import { loadCredentials } from './tls.ts';

const STORE_ERROR_LOG_INTERVAL_MS = 10_000;
const HTTP_CONNECTIONS_MAX = 4_096;
const WILDCARD_HOSTS = ['0.0.0.0', '::'];
const LOOPBACK_HOSTS = ['localhost', '127.0.0.1', '::1'];

export interface RunningServer {
  url: string;
  signalingUrl: string;
  port: number;
  /** URLs of this server on the LAN. Empty if `host` is a loopback address. */
  lanUrls: string[];
  /**
   * Stops listening, closes each WebSocket with code 1001, and closes the store. Leases and pages persist.
   */
  close(): Promise<void>;
}

/** Serves the console, the rendezvous and the arbiter on one port. */
export async function startServer(options: ServerOptions = {}): Promise<RunningServer> {
  const settings = resolveSettings(options);
  const cleanupStack = new AsyncDisposableStack();
  let closePromise: Promise<void> | undefined;
  try {
    const port = await startComponents(settings, cleanupStack);
    const { host } = settings;
    const hostname = host === '127.0.0.1' || WILDCARD_HOSTS.includes(host) ? 'localhost' : host;
    const url = formatUrl(hostname, port, settings);
    return {
      url,
      signalingUrl: `${url.replace('http', 'ws')}/signal`,
      port,
      lanUrls: getLanUrls(port, settings),
      close: () => (closePromise ??= cleanupStack.disposeAsync()),
    };
  } catch (error) {
    await cleanupStack.disposeAsync();
    throw error;
  }
}

/** Starts each component and registers its shutdown on `cleanupStack`. Returns the bound port. */
async function startComponents(settings: Settings, cleanupStack: AsyncDisposableStack): Promise<number> {
  const { host, dataDir, redisUrl, appDir, tls } = settings;
  const getClientKey = createClientKeyResolver(settings.trustProxy);
  const telemetry = createTelemetry(settings.logLevel);
  const { log } = telemetry;
  const server: Server = tls
    ? createSecureServer(await loadCredentials(tls, dataDir, [...LOOPBACK_HOSTS, ...getLanAddresses(host)]))
    : createServer();

  // Imported lazily: each store depends on a large library, and a server uses only one.
  const store = redisUrl
    ? await (await import('./stores/redis.ts')).openRedisStore(redisUrl)
    : await (await import('./stores/embedded.ts')).openEmbeddedStore(dataDir);
  cleanupStack.defer(() => store.close());
  let nextErrorLogAtMs = 0;
  const handleStoreError = (error: unknown): void => {
    telemetry.storeErrors.inc();
    if (performance.now() < nextErrorLogAtMs) return;
    nextErrorLogAtMs = performance.now() + STORE_ERROR_LOG_INTERVAL_MS;
    log.error({ error: (error as Error).message }, 'store operation failed');
  };
  const arbiter = createArbiter({
    store,
    clock: systemClock,
    random: Math.random,
    graceMs: settings.graceMs,
    onMalformed: () => telemetry.droppedMessages.inc({ reason: 'malformed' }),
    onError: handleStoreError,
  });
  cleanupStack.defer(() => arbiter.close());
  const checkHealth = createHealthCheck(() =>
    store.probeWrite().then(
      () => arbiter.isHealthy(),
      (error) => {
        handleStoreError(error);
        return false;
      },
    ),
  );

  const hub = new Hub(settings.limits);
  if (redisUrl) hub.bus = await (await import('./redis-bus.ts')).openRedisBus(redisUrl, hub, telemetry);
  cleanupStack.defer(() => hub.bus?.close());
  telemetry.registerGauge('rooms', 'Rooms with a member on this instance.', () => hub.roomCount);
  telemetry.registerGauge('members', 'Members on this instance.', () => hub.memberCount);

  const mountedApp = await settings.mount?.(server);
  cleanupStack.defer(async () => void (await mountedApp?.close()));
  const throttle = new ClientThrottle(arbiter, settings);
  const gateway = new Gateway({ settings, hub, arbiter, throttle, telemetry });
  cleanupStack.defer(async () => {
    server.close();
    await gateway.close();
    server.closeAllConnections();
  });
  const appHandler = mountedApp?.handle ?? (appDir ? createStaticHandler(appDir) : undefined);
  // LAN URLs are returned only for a localhost Host header, so that DNS rebinding cannot disclose them.
  const getVisibleLanUrls = ({ headers, socket }: IncomingMessage): string[] =>
    isLocalhost(`http://${headers.host}`) ? getLanUrls(socket.localPort as number, settings) : [];
  server.on(
    'request',
    createRequestListener({ appHandler, throttle, telemetry, getClientKey, getVisibleLanUrls, checkHealth }),
  );
  server.on('upgrade', (request, socket, head) => {
    if (getRequestPath(request) === '/signal')
      gateway.handleUpgrade(request, socket, head, getClientKey(request));
    else if (!mountedApp) rejectUpgrade(socket, 404);
  });

  server.maxConnections = settings.limits.connections + HTTP_CONNECTIONS_MAX;
  // The listen backlog is large because all members reconnect simultaneously after a restart.
  await once(server.listen({ port: settings.port, host, backlog: 4096 }), 'listening');
  server.on('error', ({ message }) => log.error({ error: message }, 'failed to accept a connection'));
  const { port } = server.address() as AddressInfo;
  log.info({ host, port, store: redisUrl ? 'redis' : 'embedded' }, 'listening');
  cleanupStack.defer(() => log.info('shutting down'));
  return port;
}

function formatUrl(hostname: string, port: number, { tls }: Settings): string {
  return `http${tls ? 's' : ''}://${isIPv6(hostname) ? `[${hostname}]` : hostname}:${port}`;
}

function getLanUrls(port: number, settings: Settings): string[] {
  return getLanAddresses(settings.host).map((address) => formatUrl(address, port, settings));
}

function getLanAddresses(host: string): string[] {
  if (!WILDCARD_HOSTS.includes(host)) return LOOPBACK_HOSTS.includes(host) ? [] : [host];
  return Object.values(networkInterfaces())
    .flatMap((addresses) => addresses ?? [])
    .filter(({ internal, family }) => !internal && family === 'IPv4')
    .map(({ address }) => address);
}
