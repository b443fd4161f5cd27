import { randomUUID } from 'node:crypto';
import type { Redis } from 'ioredis';
import { createDecoder, readTailAsUint8Array, readVarString } from 'lib0/decoding';
import { encode, writeUint8Array, writeVarString } from 'lib0/encoding';
import * as v from 'valibot';
import { parseJson } from '../src/protocol/signaling-messages.ts';
import { WIRE_VERSION } from '../src/seam/seam.ts';
import type { BusListener, InstanceBus } from './hub.ts';
import { RosterEntrySchema } from './room.ts';
import { createRedisConnection, ignoreCommandError } from './stores/redis-connection.ts';
import type { Telemetry } from './telemetry.ts';

const HEARTBEAT_INTERVAL_MS = 500;
/**
 * Counted in this instance's own heartbeats echoed by Redis, so no instance times out during a Redis outage.
 */
const MISSED_HEARTBEATS_MAX = 6;
const ROSTER_REPLY_TIMEOUT_MS = 500;
const BACKLOG_BYTES_MAX = 16 * 1024 * 1024;

/** `seats` is the sender's roster. `ask` requests the roster of every other subscriber. */
const RosterMessageSchema = v.object({
  instance: v.string(),
  seats: v.array(RosterEntrySchema),
  ask: v.boolean(),
});

interface RoomSubscription {
  /** Instances whose roster has arrived since the last roster request. */
  repliedInstanceIds: Set<string>;
  onReply?(): void;
}

/**
 * Exchanges rosters and relayed packets between instances over Redis pub/sub. It stores no keys, so an
 * instance crash or a Redis restart leaves no stale state: after each reconnect, the instances republish
 * their rosters.
 */
export async function openRedisBus(
  url: string,
  listener: BusListener,
  { log, droppedMessages }: Telemetry,
): Promise<InstanceBus> {
  const localInstanceId = randomUUID();
  const publisher = createRedisConnection(url);
  const subscriber = createRedisConnection(url);
  // Channels, unlike keys, are shared by all databases of a Redis server, so the prefix includes the index.
  const channelPrefix = `heddle:rendezvous:${WIRE_VERSION}:${publisher.options.db}:`;
  const heartbeatChannel = `${channelPrefix}beats`;
  const roomChannelPrefix = `${channelPrefix}room:`;
  const getPacketChannel = (instanceId: string): string => `${channelPrefix}instance:${instanceId}`;
  const subscriptions = new Map<string, RoomSubscription>();
  const missedHeartbeatCounts = new Map<string, number>();

  /** Resolves to the subscriber count of `channel`, or to 0 while Redis is unreachable. */
  const publishMessage = (channel: string, message: string | Buffer): Promise<number> =>
    publisher.publish(channel, message).catch(() => 0);

  function publishRoster(roomId: string, isRequest = false): Promise<number> {
    const message = { instance: localInstanceId, seats: listener.getLocalRoster(roomId), ask: isRequest };
    return publishMessage(roomChannelPrefix + roomId, JSON.stringify(message));
  }

  /**
   * Subscribes to `roomId` and requests its rosters. An instance that does not reply has no member in the
   * room.
   */
  async function requestRosters(roomId: string): Promise<void> {
    const subscription: RoomSubscription = { repliedInstanceIds: new Set() };
    const { repliedInstanceIds } = subscription;
    subscriptions.set(roomId, subscription);
    const subscriberCount = await subscriber.subscribe(roomChannelPrefix + roomId).then(
      () => publishRoster(roomId, true),
      () => 0,
    );
    await new Promise<void>((resolve) => {
      subscription.onReply = () => repliedInstanceIds.size >= subscriberCount - 1 && resolve();
      subscription.onReply();
      setTimeout(resolve, ROSTER_REPLY_TIMEOUT_MS).unref();
    });
    if (subscriberCount === 0 || subscriptions.get(roomId) !== subscription) return;
    for (const instanceId of missedHeartbeatCounts.keys()) {
      if (!repliedInstanceIds.has(instanceId)) listener.handleRoster(roomId, instanceId, []);
    }
  }

  function resyncSubscriptions(): void {
    if (publisher.status !== 'ready' || subscriber.status !== 'ready') return;
    subscriber.subscribe(heartbeatChannel, getPacketChannel(localInstanceId)).catch(ignoreCommandError);
    for (const roomId of subscriptions.keys()) void requestRosters(roomId);
  }

  function handleHeartbeat(senderId: string): void {
    if (senderId !== localInstanceId) {
      // An unknown sender may be an instance that timed out earlier, whose rosters were discarded.
      if (!missedHeartbeatCounts.has(senderId)) resyncSubscriptions();
      missedHeartbeatCounts.set(senderId, 0);
      return;
    }
    for (const [instanceId, missedCount] of missedHeartbeatCounts) {
      missedHeartbeatCounts.set(instanceId, missedCount + 1);
      if (missedCount < MISSED_HEARTBEATS_MAX) continue;
      missedHeartbeatCounts.delete(instanceId);
      listener.handleInstanceTimeout(instanceId);
    }
  }

  function handleRosterMessage(roomId: string, text: string): void {
    const message = parseJson(RosterMessageSchema, text);
    const subscription = subscriptions.get(roomId);
    if (!message) droppedMessages.inc({ reason: 'malformed' });
    if (!message || !subscription || message.instance === localInstanceId) return;
    // Start the timeout now, in case the sender crashes before its first heartbeat.
    if (!missedHeartbeatCounts.has(message.instance)) handleHeartbeat(message.instance);
    listener.handleRoster(roomId, message.instance, message.seats);
    if (message.ask) void publishRoster(roomId);
    subscription.repliedInstanceIds.add(message.instance);
    subscription.onReply?.();
  }

  function handlePacketMessage(message: Buffer): void {
    const packet = decodePacket(message);
    if (packet) listener.handlePacket(...packet);
    else droppedMessages.inc({ reason: 'malformed' });
  }

  subscriber.on('messageBuffer', (channelBytes: Buffer, message: Buffer) => {
    const channel = channelBytes.toString();
    if (channel === heartbeatChannel) handleHeartbeat(message.toString());
    else if (channel.startsWith(roomChannelPrefix)) {
      handleRosterMessage(channel.slice(roomChannelPrefix.length), message.toString());
    } else handlePacketMessage(message);
  });
  const failedConnections = new Set<Redis>();
  for (const connection of [publisher, subscriber]) {
    connection.on('ready', resyncSubscriptions);
    connection.on('healthy', () => {
      if (failedConnections.delete(connection) && failedConnections.size === 0)
        log.info('Redis connection restored');
    });
    connection.on('error', ({ message }) => {
      if (failedConnections.size === 0) log.error({ error: message }, 'Redis connection failed');
      failedConnections.add(connection);
    });
  }
  // ioredis retries a failed first connection as it does any later one.
  await Promise.allSettled([publisher.connect(), subscriber.connect()]);
  const heartbeatTimer = setInterval(
    () => void publishMessage(heartbeatChannel, localInstanceId),
    HEARTBEAT_INTERVAL_MS,
  );

  return {
    subscribeRoom: (roomId) =>
      new Promise((resolve) => {
        void requestRosters(roomId).then(resolve);
        setTimeout(resolve, 2 * ROSTER_REPLY_TIMEOUT_MS).unref();
      }),
    unsubscribeRoom(roomId) {
      subscriptions.delete(roomId);
      subscriber.unsubscribe(roomChannelPrefix + roomId).catch(ignoreCommandError);
    },
    publishRoster,
    forwardPacket(instanceId, roomId, fromAddress, toAddress, ciphertext) {
      if (publisher.stream.writableLength > BACKLOG_BYTES_MAX)
        return droppedMessages.inc({ reason: 'backlog' });
      const message = encode((encoder) => {
        for (const text of [roomId, fromAddress, toAddress]) writeVarString(encoder, text);
        writeUint8Array(encoder, ciphertext);
      });
      void publishMessage(getPacketChannel(instanceId), Buffer.from(message.buffer));
    },
    async close() {
      clearInterval(heartbeatTimer);
      // QUIT resolves after the pending roster messages have been published.
      await publisher.quit().catch(ignoreCommandError);
      publisher.disconnect();
      subscriber.disconnect();
    },
  };
}

/** Returns undefined if `message` is truncated or contains invalid UTF-8. */
function decodePacket(message: Buffer): Parameters<BusListener['handlePacket']> | undefined {
  const decoder = createDecoder(message);
  try {
    return [
      readVarString(decoder),
      readVarString(decoder),
      readVarString(decoder),
      readTailAsUint8Array(decoder),
    ];
  } catch {
    return undefined;
  }
}
