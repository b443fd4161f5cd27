import { encodeUtf8 } from 'lib0/string';
import { createArgumentError } from '../../base/check.ts';
import type { Clock } from '../../base/clock.ts';
import { serializeFault } from '../../base/errors.ts';
import type { Random } from '../../base/random.ts';
import {
  MESSAGE_BYTES_MAX,
  type MemberDescriptor,
  type Rendezvous,
  type RendezvousEvents,
  SIBLINGS_MAX,
} from '../../protocol/rendezvous.ts';
import type { RoomKeys } from '../../protocol/room-keys.ts';
import {
  decodeEnvelope,
  encodeEnvelope,
  type HandshakeMessage,
  type MemberMessage,
  parseJson,
  type ServerMessage,
  ServerMessageSchema,
} from '../../protocol/signaling-messages.ts';
import { WIRE_VERSION } from '../../seam/seam.ts';
import { ReconnectingSocket, type ReconnectingSocketEvents, type Socket } from './reconnecting-socket.ts';

export interface ServerRendezvousOptions {
  url: string;
  token?: string | undefined;
  WebSocket: new (url: string) => Socket;
  /** An initial socket from `openSignalingSocket`, opened concurrently with the member's startup. */
  socket?: Socket;
  probeServer?: ReconnectingSocketEvents['probeServer'];
}

export function openSignalingSocket({ url, WebSocket }: ServerRendezvousOptions): Socket {
  try {
    return new WebSocket(url);
  } catch (error) {
    const { name } = error as Error;
    // Browsers throw `SecurityError` for a ws:// URL on an HTTPS page.
    if (name === 'SecurityError')
      throw createArgumentError('signaling', 'a wss:// URL, because this page is served over HTTPS', url);
    throw name === 'SyntaxError'
      ? createArgumentError('signaling', 'a ws:// or wss:// URL with no fragment', url)
      : error;
  }
}

export function openServerRendezvous(
  {
    options,
    descriptor,
    siblingIds = [],
    roomKeys,
    clock,
    random,
  }: {
    options: ServerRendezvousOptions;
    descriptor: MemberDescriptor;
    siblingIds?: string[] | undefined;
    roomKeys: RoomKeys;
    clock: Clock;
    random: Random;
  },
  events: RendezvousEvents,
): Rendezvous {
  const roster = new Map<string, MemberDescriptor>();
  let connectionSerial = 0;
  let isJoined = false;
  let shardId: number | undefined;

  const reconnectingSocket = new ReconnectingSocket(
    () => openSignalingSocket(options),
    {
      probeServer: options.probeServer,
      onOpen() {
        isJoined = false;
        events.onStatus({ state: 'connecting' });
        sendMessage({
          type: 'hello',
          wire: WIRE_VERSION,
          ticket: roomKeys.ticket,
          token: options.token,
          card: descriptor,
          serial: connectionSerial++,
          shardId,
          siblingIds: siblingIds.slice(0, SIBLINGS_MAX),
        });
      },
      onMessage(data) {
        if (typeof data === 'string') return handleMessage(parseJson(ServerMessageSchema, data));
        const envelope = decodeEnvelope(new Uint8Array(data as ArrayBuffer));
        if (envelope) events.onPacket(envelope.address, envelope.encryptedPacket);
        else events.onDrop();
      },
      onIdle: () => sendMessage({ type: 'ping' }),
      onDisconnect() {
        isJoined = false;
        const message = `Cannot connect to the signaling server ${new URL(options.url).origin}; retrying. Check that it is running, that its certificate is trusted and that it allows this page's origin.`;
        events.onStatus({ state: 'connecting', fault: { code: 'arbiter-unreachable', message } });
      },
    },
    clock,
    random,
  );

  function sendMessage(message: HandshakeMessage | MemberMessage): void {
    const text = JSON.stringify(message);
    // A UTF-16 code unit encodes to at most 3 bytes, so only a long `text` is encoded to measure it.
    if (text.length * 3 > MESSAGE_BYTES_MAX && encodeUtf8(text).length > MESSAGE_BYTES_MAX) events.onDrop();
    else reconnectingSocket.send(text);
  }

  function publishRoster(movedId?: string): void {
    events.onRoster([...roster.values()], { id: shardId ?? 0, movedId });
  }

  function replaceRoster(message: { shardId: number; cards: MemberDescriptor[] }): void {
    ({ shardId } = message);
    roster.clear();
    for (const peer of message.cards) roster.set(peer.member, peer);
    publishRoster();
  }

  function handleMessage(message: ServerMessage | undefined): void {
    switch (message?.type) {
      case 'arbiter':
        events.onArbiterMessage(message.body);
        break;
      case 'welcome':
        isJoined = true;
        events.onIceServers(message.iceServers);
        replaceRoster(message);
        events.onStatus({ state: 'open' });
        break;
      case 'moved':
        replaceRoster(message);
        break;
      case 'joined':
        roster.set(message.card.member, message.card);
        publishRoster();
        break;
      case 'left':
        roster.delete(message.member);
        publishRoster(message.isMoved ? message.member : undefined);
        break;
      case 'ice':
        events.onIceServers(message.iceServers);
        break;
      case 'refused':
        void reconnectingSocket.close();
        events.onStatus({ state: 'refused', fault: serializeFault(message) });
        break;
      case undefined:
        events.onDrop();
        break;
    }
  }

  reconnectingSocket.startConnection(options.socket);
  return {
    relayPacket: (toAddress, packet) =>
      isJoined && reconnectingSocket.send(encodeEnvelope(toAddress, packet)),
    sendToArbiter: (body) => isJoined && sendMessage({ type: 'arbiter', body }),
    close: () => reconnectingSocket.close(),
  };
}
