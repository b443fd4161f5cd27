import { setTimeout as delay } from 'node:timers/promises';
import type { Command } from 'commander';
import type { Cluster } from '../../src/protocol/client-types.ts';
import { createFlag, createIntegerParser } from './flags.ts';
import { createRoomCommand, joinRoom, type RoomFlags } from './room.ts';
import { waitForStopSignal } from './run.ts';

export interface TemporaryMemberFlags extends RoomFlags {
  timeout: number;
}

/** Creates a command with the flags that `runAsTemporaryMember` reads. */
export function createTemporaryMemberCommand(name: string): Command {
  return createRoomCommand(name).addOption(
    createFlag('--timeout <seconds>', 'the timeout for the server response')
      .default(10)
      .argParser(createIntegerParser(1, 3600)),
  );
}

/** Joins the room, prints the result of `operation`, and leaves. */
export async function runAsTemporaryMember(
  flags: TemporaryMemberFlags,
  operation: (cluster: Cluster) => Promise<string>,
): Promise<void> {
  const noResponseError = new Error(
    `No response from ${flags.signaling}; check --signaling and that "heddle serve" is running.`,
  );
  const timeoutOrStop = Promise.race([waitForStopSignal(), delay(1000 * flags.timeout)]).then(() =>
    Promise.reject(noResponseError),
  );

  const cluster = await Promise.race([joinRoom(flags, true), timeoutOrStop]);
  try {
    if (cluster.snapshot().rendezvous.fault) throw noResponseError;
    console.log(await Promise.race([operation(cluster), timeoutOrStop]));
  } finally {
    await cluster.leave();
  }
}
