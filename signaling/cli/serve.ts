import { randomBytes } from 'node:crypto';
import { Command, InvalidArgumentError } from 'commander';
import { renderUnicodeCompact } from 'uqr';
import type { ServerOptions } from '../options.ts';
import {
  createDataFlag,
  createFlag,
  createIntegerParser,
  createTokenFlag,
  parseBoolean,
  parseList,
} from './flags.ts';
import { UsageError, waitForStopSignal } from './run.ts';

interface ServeFlags {
  port: number;
  host: string;
  data: string;
  redis?: string;
  token?: string;
  origin?: string[];
  https?: boolean;
  cert?: string;
  key?: string;
  stun?: string[];
  turn?: string[];
  turnSecret?: string;
  turnTtl?: number;
  trustProxy?: string[];
  limit?: Record<string, number>;
  logLevel: ServerOptions['logLevel'];
}

/** The source of the console: a build directory (`appDir`) or a development server (`mount`). */
type AppOptions = Pick<ServerOptions, 'appDir' | 'mount'>;

function parseLimits(text: string, previousLimits: Record<string, number> = {}): Record<string, number> {
  const limitEntries = parseList(text).map((pair) => {
    const [, name, value] = pair.match(/^(\w+)\s*=(.*)$/) ?? [];
    if (!name || !value) throw new InvalidArgumentError('Expected name=value, such as members=100.');
    return [name, createIntegerParser(1, Number.MAX_SAFE_INTEGER)(value)];
  });
  return { ...previousLimits, ...Object.fromEntries(limitEntries) };
}

function buildServerOptions(flags: ServeFlags): ServerOptions {
  const { port, host, token, logLevel, trustProxy, cert, key, turn, turnSecret } = flags;
  if (!cert !== !key) throw new UsageError('--cert and --key must be specified together.');
  if (!turn !== !turnSecret) throw new UsageError('--turn and --turn-secret must be specified together.');
  return {
    port,
    host,
    token,
    logLevel,
    trustProxy,
    dataDir: flags.data,
    redisUrl: flags.redis,
    origins: flags.origin,
    tls: cert && key ? { cert, key } : flags.https ? 'self-signed' : undefined,
    stunUrls: flags.stun,
    turn: turn && turnSecret ? { urls: turn, secret: turnSecret, ttlSeconds: flags.turnTtl } : undefined,
    limits: flags.limit,
  };
}

function translateListenError(error: NodeJS.ErrnoException, { port, host }: ServeFlags): Error {
  if (error.syscall !== 'listen' && error.syscall !== 'getaddrinfo') return error;
  if (error.code === 'EADDRINUSE')
    return new Error(`Port ${port} is in use; choose another with --port or PORT.`);
  if (error.code === 'EACCES')
    return new Error(`Permission denied to listen on port ${port}; choose another with --port.`);
  return new UsageError(`--host ${host} is not an address of this machine; try 127.0.0.1 or 0.0.0.0.`);
}

/** Generates a new room secret, so that the secret of an existing room is never printed. */
function printInviteLink(url: string): void {
  const link = new URL(`#room=console-${randomBytes(16).toString('base64url')}`, url).href;
  console.log(`\nInvite link to a new room: ${link}\n\n${renderUnicodeCompact(link, { border: 2 })}\n`);
}

async function runServer(flags: ServeFlags, appOptions: AppOptions): Promise<void> {
  const options = { ...buildServerOptions(flags), ...appOptions };
  const { startServer } = await import('../server.ts');
  const server = await startServer(options).catch((error) =>
    Promise.reject(translateListenError(error, flags)),
  );
  const stopSignal = waitForStopSignal();
  console.log(`Heddle is running at ${server.url}`);
  console.log(`Members join through ${server.signalingUrl}`);
  const [lanUrl] = server.lanUrls;
  if (options.tls) printInviteLink(lanUrl ?? server.url);
  if (options.tls && flags.host === '127.0.0.1')
    console.log('To accept connections from other devices, add --host 0.0.0.0.');
  if (!options.tls && lanUrl)
    console.log('Browsers on other devices need HTTPS: add --https, or use a proxy.');
  await stopSignal;
  await server.close();
}

export function createServeCommand(appOptions: AppOptions): Command {
  const options = [
    createFlag('--port <port>', 'the TCP port; 0 selects an ephemeral port')
      .env('PORT')
      .default(5173)
      .argParser(createIntegerParser(0, 65_535)),
    createFlag('--host <address>', 'the address to listen on; 0.0.0.0 for other devices').default(
      '127.0.0.1',
    ),
    createDataFlag(),
    createFlag('--redis <url>', 'share rooms with other instances through Redis'),
    createTokenFlag(),
    createFlag(
      '--origin <origins>',
      "origins to allow in addition to the server's own and localhost",
    ).argParser(parseList),
    createFlag('--https [yes|no]', 'serve HTTPS with a self-signed certificate')
      .preset('yes')
      .argParser(parseBoolean),
    createFlag('--cert <file>', 'serve HTTPS with this PEM certificate'),
    createFlag('--key <file>', "the certificate's PEM key"),
    createFlag('--stun <urls>', 'STUN servers to offer to members').argParser(parseList),
    createFlag('--turn <urls>', 'TURN servers to offer to members').argParser(parseList),
    createFlag('--turn-secret <secret>', "the TURN servers' shared secret"),
    createFlag('--turn-ttl <seconds>', 'the lifetime of a TURN credential (default: 3600)').argParser(
      createIntegerParser(1, 2 ** 31),
    ),
    createFlag(
      '--trust-proxy <addresses>',
      'reverse proxies whose X-Forwarded-For header is trusted',
    ).argParser(parseList),
    createFlag('--limit <name=value>', 'change a limit, such as members=100').argParser(parseLimits),
    createFlag('--log-level <level>', 'the minimum level of the JSON log on stderr')
      .choices(['debug', 'info', 'warn', 'error', 'silent'])
      .default('info'),
  ];
  return options
    .reduce((command, option) => command.addOption(option), new Command('serve'))
    .description('serve the console, the rendezvous and the arbiter on one port')
    .action((flags: ServeFlags) => runServer(flags, appOptions));
}
