import { type IncomingMessage, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import { WebSocketServer } from 'ws';
import { MESSAGE_BYTES_MAX } from '../src/protocol/rendezvous.ts';
import { isOriginAllowed } from './access.ts';
import { Connection, type ConnectionServices, TICK_INTERVAL_MS } from './connection.ts';

/** Accepts or rejects WebSocket upgrades, and enforces the limits that apply across connections. */
export class Gateway {
  private readonly connections = new Set<Connection>();
  private readonly connectionCountByClient = new Map<string, number>();
  private readonly webSocketServer = new WebSocketServer({
    noServer: true,
    maxPayload: MESSAGE_BYTES_MAX,
    autoPong: false,
  });
  private readonly tickTimer = setInterval(() => this.handleTick(), TICK_INTERVAL_MS);
  private readonly services: ConnectionServices;

  constructor(services: ConnectionServices) {
    this.services = services;
    const { registerGauge } = services.telemetry;
    registerGauge('connections', 'Open WebSockets.', () => this.connections.size);
    registerGauge('backlog_bytes', 'Bytes buffered for sending to members.', () =>
      this.getTotalBacklogBytes(),
    );
  }

  handleUpgrade(request: IncomingMessage, socket: Duplex, head: Buffer, clientKey: string): void {
    const rejection = this.checkUpgrade(request, clientKey);
    if (rejection) {
      const [statusCode, reason] = rejection;
      const { rejectedConnections, log } = this.services.telemetry;
      rejectedConnections.inc({ reason });
      // Rejections by a limit are logged at debug level, so that a connection flood does not flood the log.
      log[reason === 'origin' ? 'warn' : 'debug'](
        { reason, client: clientKey, origin: request.headers.origin },
        'connection refused',
      );
      rejectUpgrade(socket, statusCode);
      return;
    }
    this.webSocketServer.handleUpgrade(request, socket, head, (webSocket) => {
      const connection = new Connection(webSocket, clientKey, this.services);
      this.connections.add(connection);
      this.updateConnectionCount(clientKey, 1);
      webSocket.on('close', () => {
        this.connections.delete(connection);
        this.updateConnectionCount(clientKey, -1);
      });
    });
  }

  /** Closes every connection with code 1001, and waits up to 1 s for the close handshakes. */
  close(): Promise<unknown> {
    clearInterval(this.tickTimer);
    for (const connection of this.connections) connection.close();
    return new Promise((resolve) => this.webSocketServer.close(resolve));
  }

  /** Records the connection attempt. Returns the HTTP status and the metric label if it must be rejected. */
  private checkUpgrade(
    { headers }: IncomingMessage,
    clientKey: string,
  ): [statusCode: number, reason: string] | undefined {
    const { throttle, settings } = this.services;
    if (throttle.isBlocked(clientKey)) return [429, 'throttled'];
    throttle.recordConnection(clientKey);
    if (!isOriginAllowed(headers, settings.origins)) return [403, 'origin'];
    const connectionCount = this.connectionCountByClient.get(clientKey) ?? 0;
    if (connectionCount >= settings.limits.connectionsPerAddress) return [429, 'address-full'];
    if (this.connections.size >= settings.limits.connections) return [503, 'server-full'];
    return undefined;
  }

  private updateConnectionCount(clientKey: string, delta: number): void {
    const connectionCount = (this.connectionCountByClient.get(clientKey) ?? 0) + delta;
    if (connectionCount > 0) this.connectionCountByClient.set(clientKey, connectionCount);
    else this.connectionCountByClient.delete(clientKey);
  }

  private getTotalBacklogBytes(): number {
    return this.connections.values().reduce((sum, connection) => sum + connection.backlogBytes, 0);
  }

  private handleTick(): void {
    for (const connection of this.connections) connection.handleTick();
    this.services.hub.handleTick();
    let excessBytes = this.getTotalBacklogBytes() - this.services.settings.limits.totalBacklogBytes;
    if (excessBytes <= 0) return;
    for (const connection of [...this.connections].sort((a, b) => b.backlogBytes - a.backlogBytes)) {
      if (excessBytes <= 0) break;
      excessBytes -= connection.backlogBytes;
      connection.terminateConnection('slow');
    }
  }
}

export function rejectUpgrade(socket: Duplex, statusCode: number): void {
  socket.on('error', () => socket.destroy());
  socket.end(
    `HTTP/1.1 ${statusCode} ${STATUS_CODES[statusCode]}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n`,
    () => socket.destroy(),
  );
}
