import { Redis, type RedisOptions } from 'ioredis';
import { parseRedisUrl } from './redis-url.ts';

const ROLE_CHECK_INTERVAL_MS = 500;
/** Limit on connecting, and on receiving no data while a command is pending. */
const SOCKET_TIMEOUT_MS = 3_000;
const RECONNECT_DELAY_MS = 200;

export const REPLICA_ERROR_MESSAGE = 'Redis is a read-only replica; redisUrl must resolve to the primary.';

/** Rejection handler for commands whose failure the caller recovers from after the next `ready` event. */
export const ignoreCommandError = (): void => {};

/** Returns the value of `fieldName` in the output of `INFO`, or undefined if it is absent. */
export function getInfoField(infoText: string, fieldName: string): string | undefined {
  return new RegExp(`^${fieldName}:(.*?)\\r?$`, 'm').exec(infoText)?.[1];
}

/**
 * Creates an unconnected client that reconnects when Redis stops responding or becomes a replica, so that it
 * follows `url` to the new primary after a failover. It emits `healthy` after each successful role check.
 */
export function createRedisConnection(
  url: string,
  options: Pick<RedisOptions, 'commandTimeout' | 'scripts'> = {},
): Redis {
  const [primaryUrl, sentinelOptions] = parseRedisUrl(url);
  const connection = new Redis(primaryUrl, {
    ...sentinelOptions,
    sentinelRetryStrategy: () => RECONNECT_DELAY_MS,
    sentinelCommandTimeout: SOCKET_TIMEOUT_MS,
    lazyConnect: true,
    // Commands fail immediately while disconnected: a commit's base revision would be stale after
    // reconnecting.
    enableOfflineQueue: false,
    autoResendUnfulfilledCommands: false,
    autoResubscribe: false,
    maxRetriesPerRequest: 0,
    connectTimeout: SOCKET_TIMEOUT_MS,
    socketTimeout: SOCKET_TIMEOUT_MS,
    retryStrategy: () => RECONNECT_DELAY_MS,
    ...options,
  });
  connection.on('error', (error: Error & { command?: { name: string } }) => {
    // After a failed SELECT, ioredis would continue on database 0.
    if (error.command?.name === 'select') connection.stream.destroy();
  });
  // A replica accepts PUBLISH and SUBSCRIBE without a READONLY error, so the role is polled. The pending
  // command also arms `socketTimeout` on an idle connection. A RESP2 subscriber may not send INFO, and sends
  // PING instead.
  const roleCheckTimer = setInterval(() => {
    connection
      .info('replication')
      .catch(() => connection.ping())
      .then((reply) => {
        if (getInfoField(reply, 'role') === 'slave')
          connection.stream.destroy(new Error(REPLICA_ERROR_MESSAGE));
        else connection.emit('healthy');
      }, ignoreCommandError);
  }, ROLE_CHECK_INTERVAL_MS).unref();
  return connection.once('end', () => clearInterval(roleCheckTimer));
}
