import { createArbiter } from '../arbiter/service/arbiter.ts';
import { createMemoryStore } from '../arbiter/service/memory-store.ts';
import { checkNumber, checkOptions } from '../base/check.ts';
import { Emitter } from '../base/emitter.ts';
import { HeddleError } from '../base/errors.ts';
import { createSeededRandom } from '../base/random.ts';
import { DEFAULT_TUNING, type Tuning } from '../budget/model/tuning.ts';
import { ClusterClient } from '../client/cluster.ts';
import { checkLabel } from '../client/join-options.ts';
import type { Member } from '../member/member.ts';
import { startMember } from '../member/start-member.ts';
import type { ArbiterRequest } from '../protocol/arbiter-requests.ts';
import type { Cluster, JoinOptions } from '../protocol/client-types.ts';
import { createMemoryNetwork } from '../seam/memory.ts';
import type { Network } from '../seam/seam.ts';
import { createMemoryStorage } from '../storage/memory.ts';
import { VirtualClock } from './virtual-clock.ts';

const NO_INTERVAL = { minMs: 0, perPairMs: 0 };
/** No batching and no prediction, so that a call waits for time only if its limit requires that. */
const TUNING: Tuning = {
  ...DEFAULT_TUNING,
  publishIntervals: { high: NO_INTERVAL, contended: NO_INTERVAL, low: NO_INTERVAL },
  writeDelayMsMax: 0,
  notifyIntervalMs: 0,
  horizonFraction: 0,
};
/** `advance` runs this long before and after a skip, so that members return idle units and renew their leases. */
const STEP_MS = 30_000;

export interface TestRoom {
  /** Adds a member with its own storage. */
  join(options?: Pick<JoinOptions, 'label'>): Promise<Cluster>;
  /** Lets `ms` pass in the room, and resolves after the routines that were admitted in that time have started. */
  advance(ms: number): Promise<void>;
  /** The room's Unix time in milliseconds. It starts at `Date.now()`. */
  now(): number;
}

/** Creates a room of real members and a real arbiter, in memory and on a virtual clock. It needs no cleanup. */
export function createTestRoom(): TestRoom {
  const clock = new VirtualClock();
  const random = createSeededRandom(1);
  const arbiter = createArbiter({ store: createMemoryStore(clock), clock, random, graceMs: 0 });
  const memoryNetwork = createMemoryNetwork({ clock });
  memoryNetwork.setConditions({ latencyMs: 0 });
  const members: Member[] = [];
  /** The members that hold or request a lock, slots, a pulse or a leadership. */
  const claimantIds = new Set<string>();

  function connectMember(memberId: string): Network {
    const seam = memoryNetwork.join(memberId);
    const messages = new Emitter<[unknown]>();
    const session = arbiter.connect(
      'room',
      memberId,
      (message) => void Promise.resolve().then(() => messages.emit(message)),
    );
    return {
      seam,
      arbiter: {
        send(message) {
          const request = message as ArbiterRequest;
          if (request.op === 'sync') claimantIds[request.claims.length > 0 ? 'add' : 'delete'](memberId);
          session.receive(message);
        },
        onMessage: messages.on,
        onOpen: () => () => {},
      },
      setShape() {
        throw new HeddleError('invalid-argument', 'A test room does not support network.shape().');
      },
      getStatus: () => ({ kind: 'local', state: 'open' }),
      onStatusChange: () => () => {},
      close() {
        seam.close();
        session.close();
      },
    };
  }

  /** The time for which the room would only exchange heartbeats. */
  function getIdleMs(): number {
    const schedulers = members.flatMap((member) => member.budgets.listSchedulers());
    const keyedGates = members.flatMap((member) => member.budgets.listKeyedGates());
    const hasOpenRequests =
      schedulers.some(({ account }) => account.node.earmarkedUnits > 0) ||
      keyedGates.some((gate) => gate.hasOpenRequests);
    if (claimantIds.size > 0 || hasOpenRequests) return 0;
    const delaysMs = schedulers.flatMap((scheduler) =>
      [...scheduler.account.lanes.leaves.values()]
        .filter(({ queue }) => queue.requestCount > 0)
        .map(({ name }) => scheduler.describeWait(name, 1).retryAfterMs ?? Number.POSITIVE_INFINITY),
    );
    return [...delaysMs, ...keyedGates.map((gate) => gate.estimateNextAdmissionMs())].reduce(
      (left, right) => Math.min(left, right),
      Number.POSITIVE_INFINITY,
    );
  }

  return {
    async join(options = {}) {
      checkOptions('join', options, ['label']);
      const storage = createMemoryStorage();
      const port = await startMember({
        storage,
        pageLocks: storage.locks,
        clock,
        random,
        recover: 'automatic',
        label: checkLabel(options.label),
        tuning: TUNING,
        connect: connectMember,
      });
      members.push(port);
      await clock.advance(0);
      return new ClusterClient({ port, clock, roomKeys: undefined, logWarning: console.warn });
    },
    async advance(ms) {
      let remainingMs = checkNumber('ms', ms);
      while (remainingMs > 3 * STEP_MS) {
        await clock.advance(STEP_MS);
        remainingMs -= STEP_MS;
        const skippedMs = Math.min(remainingMs, getIdleMs()) - STEP_MS;
        if (skippedMs < STEP_MS) continue;
        clock.skipTime(skippedMs);
        remainingMs -= skippedMs;
      }
      await clock.advance(remainingMs);
    },
    now: clock.wall,
  };
}
