import { systemClock as clock } from '../../base/clock.ts';
import { ClusterClient } from '../../client/cluster.ts';
import { checkJoinOptions } from '../../client/join-options.ts';
import type { Cluster, JoinOptions } from '../../protocol/client-types.ts';
import { deriveRoomKeys } from '../../protocol/room-keys.ts';
import { WorkerPort } from '../../rpc/page/worker-port.ts';
import { createPageEnvironment } from './page-environment.ts';

export * from '../../client/exports.ts';

/** Joins a room. The member runs in a Web Worker; this page or worker holds its WebRTC links and runs the routines. */
export async function joinCluster(options: JoinOptions): Promise<Cluster> {
  const checkedOptions = checkJoinOptions(options, globalThis.location?.href);
  const roomKeys = await deriveRoomKeys(checkedOptions.room);
  const port = new WorkerPort(checkedOptions, await createPageEnvironment(roomKeys.id));
  await port.startMember();
  return new ClusterClient({ port, clock, roomKeys, logWarning: console.warn, pageLifecycle: globalThis });
}
