import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

/**
 * Starts a TCP load balancer on loopback that forwards each connection to the first of `ports` that accepts
 * it.
 */
export async function startBalancer(ports: number[]) {
  const clients = new Set<Socket>();
  const forwardConnection = (client: Socket, [port, ...fallbackPorts]: number[]): void => {
    if (port === undefined) return void client.destroy();
    const upstream = connect({ port, host: '127.0.0.1', noDelay: true });
    const tryNextPort = () => forwardConnection(client, fallbackPorts);
    upstream.once('error', tryNextPort).once('connect', () => {
      upstream.off('error', tryNextPort).on('error', () => {});
      upstream.on('close', () => client.destroy());
      client.on('close', () => upstream.destroy());
      client.pipe(upstream).pipe(client);
    });
  };
  const server = createServer({ noDelay: true }, (client) => {
    clients.add(client.on('error', () => {}));
    forwardConnection(client, ports);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    signalingUrl: `ws://127.0.0.1:${(server.address() as AddressInfo).port}/signal`,
    close() {
      server.close();
      for (const client of clients) client.destroy();
    },
  };
}
