import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { onTestFinished, vi } from 'vitest';
import { createArbiter } from '../../arbiter/service/arbiter.ts';
import { createMemoryStore } from '../../arbiter/service/memory-store.ts';
import type { Clock } from '../../base/clock.ts';
import { Emitter } from '../../base/emitter.ts';
import { createManualClock } from '../../base/manual-clock.ts';
import { ClusterClient } from '../../client/cluster.ts';
import { checkJoinOptions } from '../../client/join-options.ts';
import { startMember } from '../../member/start-member.ts';
import { createMemoryNetwork } from '../../seam/memory.ts';
import type { ArbiterHost, Network, Seam } from '../../seam/seam.ts';
import { createMemoryStorage } from '../../storage/memory.ts';
import type { Storage } from '../../storage/storage.ts';
import { StorageClearedError } from '../../storage/storage-errors.ts';
import type { PageEnvironment } from '../page/page-environment.ts';
import { WorkerPort } from '../page/worker-port.ts';
import { WorkerHost } from '../worker/worker-host.ts';

const STEP_MS = 20;
const WAIT_TIMEOUT_MS = 60_000;
/** Longer than the grace period of a new arbiter store. */
const ARBITER_WARMUP_MS = 10_000;
/** The page's monotonic time minus a worker's. */
const PAGE_CLOCK_OFFSET_MS = 1_000_000;

/** Connects the member of `seam` to `arbiter` until `signal` aborts. Requests are dropped unless `isOnline()`. */
function createNetwork(
  seam: Seam,
  arbiter: ArbiterHost,
  signal: AbortSignal,
  isOnline: () => boolean,
): Network {
  const messageEmitter = new Emitter<[unknown]>();
  const session = arbiter.connect(
    'room',
    seam.self,
    (message) => signal.aborted || messageEmitter.emit(message),
  );
  const closeNetwork = (): void => {
    seam.close();
    session.close();
  };
  signal.addEventListener('abort', closeNetwork);
  return {
    seam,
    arbiter: {
      send: (message) => signal.aborted || !isOnline() || session.receive(message),
      onMessage: messageEmitter.on,
      onOpen: new Emitter().on,
    },
    setShape() {},
    getStatus: () => ({ kind: 'server', state: 'open' }),
    onStatusChange: new Emitter().on,
    close: closeNetwork,
  };
}

/**
 * Connects a `WorkerPort` to a `WorkerHost` through a `MessageChannel`. The member and the arbiter are the real
 * ones, on memory storage and a manual clock. `beforeBoot(worker)` is awaited before each worker starts its member.
 */
export async function createRpcHarness() {
  const clock = createManualClock();
  const { random } = Math;
  let storage = createMemoryStorage();
  const connectionLosses = new Emitter();
  const memoryNetwork = createMemoryNetwork({ clock });
  const arbiter = createArbiter({ store: createMemoryStore(clock), clock, random });
  await clock.advance(ARBITER_WARMUP_MS);

  const memberClock: Clock = { ...clock, wall: () => clock.wall() + harness.wallOffsetMs };
  const pageClock: Clock = { ...memberClock, now: () => clock.now() + PAGE_CLOCK_OFFSET_MS };
  const connectMember = (localId: string, signal: AbortSignal): Network =>
    createNetwork(memoryNetwork.join(localId), arbiter, signal, () => harness.isArbiterOnline);

  function spawnWorker() {
    const { port1: pagePort, port2: workerPort } = new MessageChannel();
    const terminationController = new AbortController();
    const { signal } = terminationController;
    const livenessLockName = String(harness.workers.length);
    const workerClock: Clock = {
      ...memberClock,
      after: (delayMs, callback) => clock.after(delayMs, () => signal.aborted || callback()),
    };
    const initialStorage = storage;
    const workerStorage: Storage = {
      ...storage,
      onConnectionLost: connectionLosses.on,
      write: (...args) =>
        storage === initialStorage
          ? storage.write(...args)
          : Promise.reject(new StorageClearedError('injected')),
      locks: {
        ...storage.locks,
        async tryAcquireLock(lockName) {
          const releaseLock = await storage.locks.tryAcquireLock(lockName);
          if (releaseLock) signal.addEventListener('abort', releaseLock);
          return releaseLock;
        },
      },
    };
    const host = new WorkerHost({
      clock: workerClock,
      postBatch: (batch) => workerPort.postMessage(batch),
      acquireLivenessLock: async () => livenessLockName,
      async bootMember(_startOptions, memberOptions) {
        await harness.beforeBoot(worker);
        worker.member = await startMember({
          ...memberOptions,
          storage: workerStorage,
          clock: workerClock,
          random,
          connect: (localId) => connectMember(localId, signal),
        });
        return worker.member;
      },
    });
    const worker = {
      host,
      signal,
      member: undefined,
      onmessage: null,
      onerror: null,
      /** Called after the worker has processed a batch, before the page receives the reply. */
      afterBatch: () => {},
      postMessage: (batch) => pagePort.postMessage(batch),
      terminate() {
        pagePort.close();
        terminationController.abort();
      },
    };
    pagePort.onmessage = (event) => worker.onmessage?.(event);
    workerPort.onmessage = ({ data: batch }) => {
      if (signal.aborted) return;
      host.handleBatch(batch);
      worker.afterBatch();
    };
    harness.workers.push(worker);
    return worker;
  }

  const environment: PageEnvironment = {
    clock: pageClock,
    pageLifecycle: new EventTarget(),
    isHidden: () => false,
    hasWebRtc: false,
    dialer: { closeAllLinks() {} },
    pageLocks: { ...storage.locks },
    spawnWorker,
    onLockRelease(lockName, signal, listener) {
      const workerSignal = harness.workers[lockName].signal;
      if (workerSignal.aborted) queueMicrotask(listener);
      else workerSignal.addEventListener('abort', () => queueMicrotask(listener), { signal });
    },
    readPreferredIdentity: () => undefined,
    savePreferredIdentity() {},
    readCancelledReservations: () => undefined,
    saveCancelledReservations() {},
    blockThread() {},
  };

  const harness = {
    environment,
    workers: [],
    beforeBoot: (_worker) => {},
    isArbiterOnline: true,
    /** Added to the wall clock of every member, which simulates a clock step or device sleep. */
    wallOffsetMs: 0,
    logWarning: vi.fn(),

    /** Simulates clearing site data: running workers lose their storage, and later workers get an empty one. */
    clearStorage() {
      storage = createMemoryStorage();
      connectionLosses.emit();
    },

    /** Advances the clock by `durationMs`, delivering `MessageChannel` messages between steps. */
    async advanceTime(durationMs: number) {
      for (let elapsedMs = 0; elapsedMs < durationMs; elapsedMs += STEP_MS) {
        await yieldToEventLoop();
        await clock.advance(STEP_MS);
      }
    },

    /** Advances the clock until `promise` settles, and returns its result. */
    async waitForResult<T>(promise: Promise<T>): Promise<T> {
      let isSettled = false;
      void Promise.allSettled([promise]).then(() => {
        isSettled = true;
      });
      for (let elapsedMs = 0; !isSettled; elapsedMs += STEP_MS) {
        if (elapsedMs > WAIT_TIMEOUT_MS)
          throw new Error(`The promise did not settle within ${WAIT_TIMEOUT_MS} ms.`);
        await harness.advanceTime(STEP_MS);
      }
      return promise;
    },

    async joinCluster() {
      const port = new WorkerPort(checkJoinOptions({ room: 'a secret of sixteen characters' }), environment);
      await harness.waitForResult(port.startMember());
      const { pageLifecycle } = environment;
      return new ClusterClient({
        port,
        clock: pageClock,
        roomKeys: undefined,
        logWarning: harness.logWarning,
        pageLifecycle,
      });
    },

    /** Joins with a member in the client's thread, as in Node. */
    async joinClusterInProcess() {
      const memberStorage = createMemoryStorage();
      const port = await harness.waitForResult(
        startMember({
          storage: memberStorage,
          pageLocks: memberStorage.locks,
          recover: 'automatic',
          clock: memberClock,
          random,
          connect: (localId) => connectMember(localId, new AbortController().signal),
        }),
      );
      return new ClusterClient({
        port,
        clock: memberClock,
        roomKeys: undefined,
        logWarning: harness.logWarning,
      });
    },
  };
  onTestFinished(() => {
    // The port replaces a terminated worker, so the replacement must not open another `MessageChannel`.
    environment.spawnWorker = () => ({ postMessage() {}, terminate() {} });
    for (const worker of harness.workers) worker.terminate();
  });
  return harness;
}

/** Resolves to the `code` with which `promise` rejects, or to 'fulfilled'. */
export const getOutcome = (promise: Promise<unknown>): Promise<string> =>
  promise.then(
    () => 'fulfilled',
    ({ code }) => code,
  );
