// Child process that exits only if shutdown leaves no open handle. Arguments: a data directory and a port in
// use.
import { WebSocket } from 'ws';
import { systemClock } from '../../src/base/clock.ts';
import { openNetwork } from '../../src/network/network.ts';
import { createNodeDialer } from '../../src/platform/node/node-dialer.ts';
import { deriveRoomKeys } from '../../src/protocol/room-keys.ts';
import { startServer } from '../server.ts';

const [dataDir, occupiedPort] = process.argv.slice(2);
await startServer({ dataDir, port: Number(occupiedPort) }).catch(({ code }) => console.log(code));

const server = await startServer({ dataDir, port: 0 });
const networkOptions = {
  epoch: 1,
  roomKeys: await deriveRoomKeys(crypto.randomUUID()),
  rendezvousOptions: { url: server.signalingUrl, WebSocket },
  dialer: createNodeDialer(),
  clock: systemClock,
  random: Math.random,
};
const [memberA, memberB] = ['a', 'b'].map((localId) => openNetwork({ localId, ...networkOptions }));
while (memberA.seam.route('b') !== 'direct') await new Promise(memberA.seam.onPeersChange);
console.log(memberA.seam.route('b'));
memberA.setShape({ latencyMs: 60_000 });
memberA.seam.send('b', new Uint8Array(5_000_000));
await memberA.close();
await server.close();
await memberB.close();
