import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';

/** Starts a round-robin TCP proxy to `ports` on loopback, and returns its port. The caller removes dead ones from `ports`. */
export async function startLoadBalancer(ports: readonly number[]): Promise<number> {
  let connectionCount = 0;
  const proxy = createServer({ noDelay: true }, (clientSocket) => {
    const port = ports[connectionCount++ % ports.length] as number;
    pipeline(clientSocket, connect({ port, host: '127.0.0.1', noDelay: true }), clientSocket, () => {});
  });
  await once(proxy.listen(0, '127.0.0.1').unref(), 'listening');
  return (proxy.address() as AddressInfo).port;
}
