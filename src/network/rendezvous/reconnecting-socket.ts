import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { computeBackoffMs, type Random } from '../../base/random.ts';

/** The interface common to the browser's WebSocket and that of the `ws` package. */
export interface Socket {
  binaryType: string;
  readonly readyState: number;
  readonly bufferedAmount: number;
  send(data: string | Uint8Array<ArrayBuffer>): void;
  close(code?: number): void;
  /** Defined only by `ws`, whose `close` keeps the process alive while it waits on an unresponsive connection. */
  terminate?(): void;
  addEventListener(type: 'open' | 'close' | 'error', listener: () => void): void;
  addEventListener(type: 'message', listener: (event: { data: unknown }) => void): void;
}

export interface ReconnectingSocketEvents {
  /** A new socket is active. The server has no session for it yet. */
  onOpen(): void;
  onMessage(data: unknown): void;
  /** Nothing was received for `IDLE_TICKS`. The handler must send a message that the server replies to. */
  onIdle(): void;
  /** There is no active socket, and a reconnect is scheduled. */
  onDisconnect(): void;
  /** If defined, a connection after repeated failures starts only once this resolves to true. */
  probeServer?: (() => Promise<boolean>) | undefined;
}

const CONNECTING = 0;
const OPEN = 1;

// Timeouts count ticks instead of elapsed time, so a local process suspension does not expire them.
const TICK_MS = 250;
const IDLE_TICKS = 4;
const SUSPECT_TICKS = 8;
const RECEIVE_TIMEOUT_TICKS = 24;

/** Chromium delays a handshake by up to 5 s after repeated failures. */
const CONNECT_TIMEOUT_MS = 6_000;
const RETRY_INITIAL_MS = 100;
const RETRY_MS_MAX = 2_000;
const UNPROBED_FAILURE_COUNT = 3;
/** A proxy may pass WebSockets and not the probe, so a failing probe blocks only this many attempts in a row. */
const FAILED_PROBES_MAX = 120;
const CLOSE_TIMEOUT_MS = 200;
const BUFFERED_BYTES_MAX = 4 * 1024 * 1024;

/**
 * Maintains one open WebSocket. An unresponsive `activeSocket` stays in use while `pendingSocket` connects, and is
 * replaced if that opens before a message arrives. A failed connection is thus replaced quickly, and a slow one is
 * not interrupted.
 */
export class ReconnectingSocket {
  private activeSocket: Socket | undefined;
  private pendingSocket: Socket | undefined;
  private ticksSinceReceipt = 0;
  private failureCount = 0;
  private isClosed = false;
  private readonly tickTimer: DeadlineTimer;
  /** Times out `pendingSocket` if it exists, and otherwise starts a connection. */
  private readonly retryTimer: DeadlineTimer;
  private readonly createSocket: () => Socket;
  private readonly events: ReconnectingSocketEvents;
  private readonly clock: Clock;
  private readonly random: Random;

  constructor(createSocket: () => Socket, events: ReconnectingSocketEvents, clock: Clock, random: Random) {
    this.createSocket = createSocket;
    this.events = events;
    this.clock = clock;
    this.random = random;
    this.tickTimer = new DeadlineTimer(clock, () => this.handleTick());
    this.retryTimer = new DeadlineTimer(clock, () =>
      this.pendingSocket ? this.handleSocketFailure(this.pendingSocket) : void this.reconnect(),
    );
  }

  /** `socket` may already be open or closed. */
  startConnection(socket = this.createSocket()): void {
    this.pendingSocket = socket;
    this.retryTimer.scheduleWithin(CONNECT_TIMEOUT_MS);
    socket.binaryType = 'arraybuffer';
    socket.addEventListener('open', () => socket === this.pendingSocket && this.activateSocket(socket));
    socket.addEventListener(
      'message',
      ({ data }) => socket === this.activeSocket && this.handleMessage(data),
    );
    socket.addEventListener('error', () => this.handleSocketFailure(socket));
    socket.addEventListener('close', () => this.handleSocketFailure(socket));
    if (socket.readyState === CONNECTING) return;
    queueMicrotask(() =>
      socket === this.pendingSocket && socket.readyState === OPEN
        ? this.activateSocket(socket)
        : this.handleSocketFailure(socket),
    );
  }

  send(data: string | Uint8Array): void {
    if (this.activeSocket && this.activeSocket.bufferedAmount < BUFFERED_BYTES_MAX) {
      this.activeSocket.send(data as string | Uint8Array<ArrayBuffer>);
    }
  }

  async close(): Promise<void> {
    const socket = this.activeSocket;
    this.isClosed = true;
    this.activeSocket = undefined;
    this.tickTimer.stop();
    this.closePendingSocket();
    if (!socket) return;
    await new Promise<void>((resolve) => {
      const cancelTimeout = this.clock.after(CLOSE_TIMEOUT_MS, resolve);
      socket.addEventListener('close', () => {
        cancelTimeout();
        resolve();
      });
      socket.close(1000);
    });
    destroySocket(socket);
  }

  private async reconnect(): Promise<void> {
    const { probeServer } = this.events;
    const needsProbe = !this.activeSocket && this.failureCount % FAILED_PROBES_MAX > UNPROBED_FAILURE_COUNT;
    if (probeServer && needsProbe) {
      const isReachable = await probeServer();
      if (this.isClosed) return;
      if (!isReachable) return this.scheduleReconnect();
    }
    this.startConnection();
  }

  private activateSocket(socket: Socket): void {
    const previousSocket = this.activeSocket;
    this.activeSocket = socket;
    this.pendingSocket = undefined;
    this.ticksSinceReceipt = 0;
    this.retryTimer.stop();
    this.tickTimer.scheduleWithin(TICK_MS);
    destroySocket(previousSocket);
    this.events.onOpen();
  }

  private handleMessage(data: unknown): void {
    this.ticksSinceReceipt = 0;
    this.failureCount = 0;
    this.closePendingSocket();
    this.events.onMessage(data);
  }

  private handleTick(): void {
    this.tickTimer.scheduleWithin(TICK_MS);
    this.ticksSinceReceipt++;
    if (this.ticksSinceReceipt === IDLE_TICKS) this.events.onIdle();
    // The timeout doubles with `failureCount`, because more connections would add load to an overloaded server.
    else if (this.ticksSinceReceipt === SUSPECT_TICKS * 2 ** this.failureCount) this.scheduleReconnect();
    else if (this.ticksSinceReceipt === RECEIVE_TIMEOUT_TICKS)
      this.handleSocketFailure(this.activeSocket as Socket);
  }

  private handleSocketFailure(socket: Socket): void {
    if (socket === this.pendingSocket) this.closePendingSocket();
    else if (socket === this.activeSocket) {
      this.activeSocket = undefined;
      this.tickTimer.stop();
      destroySocket(socket);
    } else return;
    this.scheduleReconnect();
    if (!this.activeSocket) this.events.onDisconnect();
  }

  private scheduleReconnect(): void {
    if (!this.pendingSocket)
      this.retryTimer.scheduleWithin(
        computeBackoffMs(this.failureCount++, RETRY_INITIAL_MS, RETRY_MS_MAX, this.random),
      );
  }

  private closePendingSocket(): void {
    const { pendingSocket } = this;
    this.pendingSocket = undefined;
    this.retryTimer.stop();
    destroySocket(pendingSocket);
  }
}

function destroySocket(socket: Socket | undefined): void {
  socket?.close();
  socket?.terminate?.();
}
