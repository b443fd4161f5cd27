import { Command } from 'commander';
import type { Cluster } from '../../src/protocol/client-types.ts';
import { createDataFlag, createFlag, createTokenFlag } from './flags.ts';

const NO_SERVER = 'none';

export interface RoomFlags {
  room: string;
  signaling: string;
  token?: string;
  data: string;
  label?: string;
}

export function createRoomCommand(name: string): Command {
  return new Command(name)
    .addOption(createFlag('--room <secret>', "the room's secret").makeOptionMandatory())
    .addOption(
      createFlag(
        '--signaling <url>',
        `the server's WebSocket URL, or "${NO_SERVER}" for the processes that share --data`,
      ).default('ws://localhost:5173/signal'),
    )
    .addOption(createTokenFlag())
    .addOption(createDataFlag());
}

/** A temporary member of a server's room stores nothing. */
export async function joinRoom(
  { room, signaling, token, data, label }: RoomFlags,
  isTemporary: boolean,
): Promise<Cluster> {
  // Imported lazily, so that `serve` and `--help` do not load the WebRTC library.
  const { joinCluster } = await import('../../src/platform/node/index.ts');
  if (signaling === NO_SERVER) return joinCluster({ room, label, dataDir: data });
  return joinCluster({ room, label, signaling, token, dataDir: isTemporary ? null : data });
}
