import { createArbiter } from '../../arbiter/service/arbiter.ts';
import type { Clock } from '../../base/clock.ts';
import type { Random } from '../../base/random.ts';
import type { ArbiterHost } from '../../seam/seam.ts';
import { openIndexedDbStore } from './indexeddb-page-store.ts';

const PROBE_TIMEOUT_MS = 150;

export interface LocalArbiterOptions {
  roomId: string;
  clock: Clock;
  random: Random;
  /** Whether this is the only running member in this browser. */
  isOnlyMember(): Promise<boolean>;
}

/**
 * Opens the arbiter of a room with no server. Each tab runs its own instance on one shared IndexedDB store.
 */
export async function openLocalArbiter(
  options: LocalArbiterOptions,
): Promise<ArbiterHost & { close(): void }> {
  const { roomId, clock, random } = options;
  const name = `heddle-arbiter/${roomId}`;
  const probeChannel = new BroadcastChannel(`${name}/roll`);
  const isFirstUser = async (): Promise<boolean> =>
    (await options.isOnlyMember()) && isProbeUnanswered(probeChannel, clock);
  const store = await openIndexedDbStore({ name, clock, random, isFirstUser }).catch((error) => {
    probeChannel.close();
    throw error;
  });
  probeChannel.onmessage = ({ data }) => data === 'anyone?' && probeChannel.postMessage('here');
  const arbiter = createArbiter({ store, clock, random, deviceMaySleep: true });
  return {
    connect: arbiter.connect,
    close() {
      arbiter.close();
      probeChannel.close();
      void store.close();
    },
  };
}

/**
 * Probes for other tabs. After site data is cleared, Chromium hides the Web Locks of older tabs from a new
 * tab, but `BroadcastChannel` still reaches them.
 */
function isProbeUnanswered(probeChannel: BroadcastChannel, clock: Clock): Promise<boolean> {
  return new Promise((resolve) => {
    probeChannel.onmessage = ({ data }) => data === 'here' && resolve(false);
    probeChannel.postMessage('anyone?');
    clock.after(PROBE_TIMEOUT_MS, () => resolve(true));
  });
}
