import * as v from 'valibot';
import type { WebSocket } from 'ws';
import type { Fault } from '../src/base/errors.ts';
import { createWireVersionFault } from '../src/protocol/rendezvous.ts';
import { computeRoomId } from '../src/protocol/room-keys.ts';
import {
  decodeEnvelope,
  type HandshakeMessage,
  HandshakePrefixSchema,
  HandshakeSchema,
  MemberMessageSchema,
  parseJson,
  type ServerMessage,
} from '../src/protocol/signaling-messages.ts';
import { type ArbiterHost, type ArbiterSession, WIRE_VERSION } from '../src/seam/seam.ts';
import type { ClientThrottle } from './access.ts';
import type { Hub } from './hub.ts';
import { createIceConfig } from './ice.ts';
import type { Settings } from './options.ts';
import type { LocalMember, Room } from './room.ts';
import type { Telemetry } from './telemetry.ts';

/**
 * Timeouts count ticks instead of elapsed time, so that no connection times out while the server is
 * suspended.
 */
export const TICK_INTERVAL_MS = 1_000;
const HELLO_TIMEOUT_TICKS = 10;
const PING_AFTER_IDLE_TICKS = 5;
const IDLE_TIMEOUT_TICKS = 15;
const CLOSE_TIMEOUT_MS = 1_000;

const CLOSE_GOING_AWAY = 1001;
const CLOSE_POLICY_VIOLATION = 1008;

export interface ConnectionServices {
  settings: Settings;
  hub: Hub;
  arbiter: ArbiterHost;
  throttle: ClientThrottle;
  telemetry: Telemetry;
}

type ConnectionState =
  | { phase: 'awaiting-hello' | 'joining' | 'closed' }
  | { phase: 'joined'; roomId: string; member: LocalMember; session: ArbiterSession; renewIceAtMs: number };

/** The server side of one member's WebSocket: handshake, message dispatch, rate limits and timeouts. */
export class Connection {
  private state: ConnectionState = { phase: 'awaiting-hello' };
  private tickCount = 0;
  private idleTickCount = 0;
  /** Leaky bucket that each tick drains by the per-second limits. The socket is paused while it is full. */
  private readonly rateLimitUsage = { messageCount: 0, byteCount: 0 };
  private readonly socket: WebSocket;
  private readonly clientKey: string;
  private readonly services: ConnectionServices;

  constructor(socket: WebSocket, clientKey: string, services: ConnectionServices) {
    this.socket = socket;
    this.clientKey = clientKey;
    this.services = services;
    socket.on('message', (data: Buffer, isBinary) => this.handleMessage(data, isBinary));
    socket.on('ping', (data) => {
      this.recordReceipt(data.length);
      if (this.checkBacklog()) socket.pong(data);
    });
    socket.on('pong', (data) => this.recordReceipt(data.length));
    // `ws` emits this after closing the socket for an invalid frame or a message over `maxPayload`.
    socket.on('error', () => this.recordDrop('malformed'));
    socket.on('close', () => this.leaveRoom());
  }

  get backlogBytes(): number {
    return this.socket.bufferedAmount;
  }

  handleTick(): void {
    const { state, socket, rateLimitUsage } = this;
    const { settings } = this.services;
    rateLimitUsage.messageCount = Math.max(
      0,
      rateLimitUsage.messageCount - settings.limits.messagesPerSecond,
    );
    rateLimitUsage.byteCount = Math.max(0, rateLimitUsage.byteCount - settings.limits.bytesPerSecond);
    if (socket.isPaused) this.recordReceipt(0, 0);
    if (++this.tickCount > HELLO_TIMEOUT_TICKS && state.phase === 'awaiting-hello') {
      this.terminateConnection('no-hello');
    } else if (++this.idleTickCount > IDLE_TIMEOUT_TICKS) this.terminateConnection('silent');
    else if (this.idleTickCount === PING_AFTER_IDLE_TICKS) socket.ping();
    if (state.phase === 'joined' && Date.now() >= state.renewIceAtMs) {
      const { iceServers, renewAtMs } = createIceConfig(settings, state.roomId);
      state.renewIceAtMs = renewAtMs;
      this.sendMessage({ type: 'ice', iceServers });
    }
  }

  /** Destroys the socket without a close handshake. The member may reconnect. */
  terminateConnection(reason: string): void {
    this.recordRejection(reason);
    this.socket.terminate();
  }

  close(closeCode = CLOSE_GOING_AWAY): void {
    this.socket.resume();
    this.socket.close(closeCode);
    // Deferred because `Room.reconcileMembership` calls this method and is not reentrant.
    queueMicrotask(() => this.leaveRoom());
    setTimeout(() => this.socket.terminate(), CLOSE_TIMEOUT_MS).unref();
  }

  private recordReceipt(byteCount: number, messageCount = 1): void {
    const { rateLimitUsage, socket } = this;
    const { messagesPerSecond, bytesPerSecond } = this.services.settings.limits;
    this.idleTickCount = 0;
    rateLimitUsage.messageCount += messageCount;
    rateLimitUsage.byteCount += byteCount;
    if (rateLimitUsage.messageCount >= messagesPerSecond || rateLimitUsage.byteCount >= bytesPerSecond) {
      socket.pause();
    } else if (socket.isPaused) socket.resume();
  }

  private handleMessage(data: Buffer, isBinary: boolean): void {
    const { state } = this;
    const { hub, telemetry } = this.services;
    this.recordReceipt(data.length);
    if (state.phase === 'awaiting-hello') this.handleHello(data.toString());
    else if (state.phase !== 'joined') return;
    else if (isBinary) {
      const envelope = decodeEnvelope(data);
      if (envelope) {
        telemetry.relayedBytes.inc(envelope.encryptedPacket.length);
        hub.relayPacket(state.roomId, state.member, envelope.address, envelope.encryptedPacket);
      } else this.recordDrop('malformed');
    } else {
      const message = parseJson(MemberMessageSchema, data.toString());
      if (!message) this.recordDrop('malformed');
      else if (message.type === 'ping') this.sendMessage({ type: 'pong' });
      else {
        telemetry.arbiterMessages.inc();
        state.session.receive(message.body);
      }
    }
  }

  private handleHello(text: string): void {
    const { throttle } = this.services;
    const hello = parseJson(HandshakePrefixSchema, text);
    this.state = { phase: 'joining' };
    if (throttle.isBlocked(this.clientKey)) this.terminateConnection('throttled');
    else if (hello && hello.wire !== WIRE_VERSION)
      this.rejectMember(createWireVersionFault(hello.wire, 'this member'));
    else if (!v.is(HandshakeSchema, hello)) {
      const message = 'The first message must be a valid "hello" message with the ticket field of the room.';
      this.rejectMember({ code: 'refused', message });
    } else if (!throttle.verifyToken(this.clientKey, hello.token)) {
      const message = hello.token
        ? "The token option does not match the server's access token."
        : "The server requires an access token; pass it as joinCluster's token option.";
      this.rejectMember({ code: 'unauthorized', message });
    } else void this.joinRoom(v.parse(HandshakeSchema, hello));
  }

  private async joinRoom({ ticket, card, serial, shardId, siblingIds }: HandshakeMessage): Promise<void> {
    const roomId = await computeRoomId(ticket);
    const member: LocalMember = {
      card,
      serial,
      shardId: 0,
      preferences: { previousShardId: shardId, siblingIds },
      sendMessage: (message) => this.sendMessage(message),
      sendEnvelope: (envelope) => this.sendEnvelope(envelope),
      disconnect: (error) => (error ? this.rejectMember(error) : this.close()),
    };
    if (!this.isOpen) return;
    await this.services.hub.addMember(roomId, member, (result) =>
      'code' in result ? this.rejectMember(result) : this.completeJoin(roomId, result, member),
    );
  }

  private completeJoin(roomId: string, room: Room, member: LocalMember): void {
    const { arbiter, hub, settings, telemetry } = this.services;
    if (!this.isOpen) {
      hub.removeMember(roomId, member);
      return;
    }
    const memberId = member.card.member;
    const { iceServers, renewAtMs } = createIceConfig(settings, roomId);
    this.sendMessage({ type: 'welcome', shardId: member.shardId, cards: room.listPeers(member), iceServers });
    const session = arbiter.connect(roomId, memberId, (body) => this.sendMessage({ type: 'arbiter', body }));
    this.state = { phase: 'joined', roomId, member, session, renewIceAtMs: renewAtMs };
    telemetry.log.debug({ room: roomId, member: memberId, client: this.clientKey }, 'member joined');
  }

  private leaveRoom(): void {
    const { state } = this;
    this.state = { phase: 'closed' };
    if (state.phase !== 'joined') return;
    state.session.close();
    this.services.hub.removeMember(state.roomId, state.member);
    this.services.telemetry.log.debug(
      { room: state.roomId, member: state.member.card.member },
      'member left',
    );
  }

  private get isOpen(): boolean {
    return this.socket.readyState === this.socket.OPEN;
  }

  /**
   * Terminates the connection if its backlog exceeds `limits.backlogBytes`, and returns whether it is still
   * open. Control messages cannot be dropped individually; the member resynchronizes when it reconnects.
   */
  private checkBacklog(): boolean {
    if (this.isOpen && this.backlogBytes > this.services.settings.limits.backlogBytes) {
      this.terminateConnection('slow');
    }
    return this.isOpen;
  }

  private sendMessage(message: ServerMessage): void {
    if (this.checkBacklog()) this.socket.send(JSON.stringify(message));
  }

  /**
   * Drops `envelope` above half of `limits.backlogBytes`, so that a sender cannot get the receiver
   * terminated.
   */
  private sendEnvelope(envelope: Uint8Array): void {
    if (this.backlogBytes + envelope.length > this.services.settings.limits.backlogBytes / 2) {
      this.recordDrop('backlog');
    } else if (this.isOpen) this.socket.send(envelope);
  }

  private rejectMember({ code, message }: Fault): void {
    this.recordRejection(code);
    this.sendMessage({ type: 'refused', code, message } as ServerMessage);
    this.close(CLOSE_POLICY_VIOLATION);
  }

  private recordRejection(reason: string): void {
    this.services.telemetry.rejectedConnections.inc({ reason });
    this.services.telemetry.log.warn({ reason, client: this.clientKey }, 'connection closed by the server');
  }

  private recordDrop(reason: string): void {
    this.services.telemetry.droppedMessages.inc({ reason });
  }
}
