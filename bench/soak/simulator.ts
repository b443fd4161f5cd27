import { fork } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';

const SEEDS_PER_BATCH_MAX = 500;

/** Runs the simulator's seeds from 1 to `seedCount`, in one process per core. Resolves to whether all passed. */
export async function runSimulatorSeeds(seedCount: number): Promise<boolean> {
  const processCount = availableParallelism();
  const seedsPerBatch = Math.min(SEEDS_PER_BATCH_MAX, Math.ceil(seedCount / processCount));
  let nextSeed = 1;
  let hasPassed = true;
  async function runBatches(): Promise<void> {
    while (nextSeed <= seedCount) {
      const firstSeed = nextSeed;
      nextSeed += seedsPerBatch;
      const lastSeed = Math.min(seedCount, nextSeed - 1);
      const args = ['--from', `${firstSeed}`, '--seeds', `${lastSeed - firstSeed + 1}`];
      // The simulator prints each failing seed to stderr, with the command that replays it.
      const child = fork(new URL('../../src/sim/main.ts', import.meta.url), args, {
        stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
      });
      const [exitCode] = await once(child, 'close');
      hasPassed &&= exitCode === 0;
      console.log(
        `Simulator seeds ${firstSeed} to ${lastSeed} of ${seedCount}: ${exitCode === 0 ? 'passed' : 'FAILED'}.`,
      );
    }
  }
  await Promise.all(Array.from({ length: processCount }, runBatches));
  return hasPassed;
}
