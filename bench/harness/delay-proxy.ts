import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

/**
 * Starts a TCP proxy to `port` on loopback that delays each direction by `getOneWayMs()`, and returns the proxy's
 * port. The delay must never decrease, because that would reorder data.
 */
export async function startDelayProxy(port: number, getOneWayMs: () => number): Promise<number> {
  function runAfterDelay(action: () => void): void {
    const oneWayMs = getOneWayMs();
    if (oneWayMs > 0) setTimeout(action, oneWayMs);
    else action();
  }
  const forwardWithDelay = (source: Socket, target: Socket) =>
    source
      .on('data', (bytes) => runAfterDelay(() => target.write(bytes)))
      .on('end', () => runAfterDelay(() => target.end()))
      .on('error', () => target.destroy());
  const proxy = createServer({ noDelay: true }, (clientSocket) => {
    const upstreamSocket = connect({ port, host: '127.0.0.1', noDelay: true });
    forwardWithDelay(clientSocket, upstreamSocket);
    forwardWithDelay(upstreamSocket, clientSocket);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  return (proxy.address() as AddressInfo).port;
}
