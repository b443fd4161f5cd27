import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { HeddleError } from '../../base/errors.ts';
import type { Random } from '../../base/random.ts';
import { LEASE_MS, PAGE_IDLE_TIMEOUT_MS } from '../../protocol/limits.ts';
import {
  decodeMeterResult,
  type MeterOptions,
  type MeterReading,
  validateMeterAddition,
} from '../../protocol/meter-reading.ts';
import type { ArbiterHost } from '../../seam/seam.ts';
import { collectGarbage } from './garbage-collection.ts';
import { addToMeter } from './meters.ts';
import { RoomSessions } from './room-sessions.ts';
import { isInternalError, type PageStore } from './store.ts';
import { StoreClock } from './store-clock.ts';
import type { RoomTransaction } from './transaction.ts';

/** The room of the host's meters. The ids of members' rooms start with `room/`, so they cannot collide. */
const HOST_ROOM_ID = 'host';
const COLLECTION_INTERVAL_MS = PAGE_IDLE_TIMEOUT_MS / 2;
/** One garbage collection in `COLLECTIONS_PER_FULL_SCAN` also loads the rooms that have no session. */
const COLLECTIONS_PER_FULL_SCAN = 12;
/** Bounds the time for which an idle arbiter can miss a clock step, and so mistake two steps for one. */
const CLOCK_PROBE_INTERVAL_MS = 10_000;

export interface ArbiterOptions {
  /** Closing the arbiter does not close the store. */
  store: PageStore;
  clock: Clock;
  random: Random;
  /** Grace period of a new era. A value below `LEASE_MS` is safe only if no member predates the store. */
  graceMs?: number;
  /**
   * Set if the monotonic clock stops during sleep. Sleep is indistinguishable from a forward step of the
   * store clock, so both then count as elapsed time.
   */
  deviceMaySleep?: boolean;
  /** Called for a store error, which members retry, and for an `internal-error`, which is logged by default. */
  onError?(error: unknown): void;
  /** Called when a malformed message is dropped. */
  onMalformed?(): void;
}

export interface Arbiter extends ArbiterHost {
  /** Adds to a meter of the host, which all arbiters on the store share. The grace period does not apply. */
  addToMeter(key: string, amount: number, options: MeterOptions): Promise<MeterReading>;
  /** Whether a read-only transaction succeeds. */
  isHealthy(): Promise<boolean>;
  close(): void;
}

function logInternalError(error: unknown): void {
  if (isInternalError(error)) console.error(error);
}

export function createArbiter(options: ArbiterOptions): Arbiter {
  const { store, clock, random, graceMs = LEASE_MS, deviceMaySleep = false } = options;
  const { onError = logInternalError, onMalformed = () => {} } = options;
  const storeClock = new StoreClock({ store, clock, graceMs, deviceMaySleep, onStep: handleClockStep });
  const context = { store, clock, random, storeClock, onError, onMalformed };
  const roomsById = new Map<string, RoomSessions>();
  let isClosed = false;
  let collectionCount = 0;

  function getOrCreateRoom(roomId: string): RoomSessions {
    const existingRoom = roomsById.get(roomId);
    if (existingRoom) return existingRoom;
    const room = new RoomSessions(roomId, context, () => {
      if (roomId === HOST_ROOM_ID) return;
      room.close();
      if (roomsById.get(roomId) === room) roomsById.delete(roomId);
    });
    if (isClosed) room.close();
    else roomsById.set(roomId, room);
    return room;
  }

  function runInTransaction<Result>(
    roomId: string,
    action: (transaction: RoomTransaction) => Result,
  ): Promise<Result> {
    return new Promise((resolve, reject) => {
      const rejectWithCause = (cause: unknown): void => {
        const message = `The arbiter's store failed for room "${roomId}" (${cause}); retry the call.`;
        reject(isInternalError(cause) ? cause : new HeddleError('arbiter-unreachable', message, { cause }));
      };
      if (isClosed) return rejectWithCause(new Error('The arbiter is closed.'));
      let result: Result;
      getOrCreateRoom(roomId).state.submitJob({
        run(transaction) {
          result = action(transaction);
        },
        onCommit: () => resolve(result),
        onError: rejectWithCause,
      });
    });
  }

  async function collectGarbageInRooms(): Promise<void> {
    const isFullScan = collectionCount++ % COLLECTIONS_PER_FULL_SCAN === 0;
    const roomIds = isFullScan ? await store.listRooms() : [...roomsById.keys()];
    // `RoomState` has passed any error to `onError`, and one failing room must not block the others.
    for (const roomId of roomIds) await runInTransaction(roomId, collectGarbage).catch(() => {});
  }

  /** Starts a full scan, so that rooms with no session also store their new clock offset. */
  function handleClockStep(): void {
    collectionCount = 0;
    if (!isClosed) collectionTimer.scheduleWithin(0);
  }

  const collectionTimer = new DeadlineTimer(clock, async () => {
    await collectGarbageInRooms().catch(onError);
    if (!isClosed) collectionTimer.scheduleWithin(COLLECTION_INTERVAL_MS);
  });
  collectionTimer.scheduleWithin(COLLECTION_INTERVAL_MS);

  const clockProbeTimer = new DeadlineTimer(clock, () => {
    // Any transaction reads the store clock. `RoomState` passes its error to `onError`.
    getOrCreateRoom(HOST_ROOM_ID).state.submitJob({ run() {}, onCommit() {}, onError() {} });
    clockProbeTimer.scheduleWithin(CLOCK_PROBE_INTERVAL_MS);
  });
  if (!deviceMaySleep) clockProbeTimer.scheduleWithin(CLOCK_PROBE_INTERVAL_MS);

  return {
    connect: (roomId, memberId, send) => getOrCreateRoom(`room/${roomId}`).connect(memberId, send),
    async addToMeter(key, amount, meterOptions) {
      const addition = validateMeterAddition(key, amount, meterOptions);
      const reading = decodeMeterResult(
        await runInTransaction(HOST_ROOM_ID, (transaction) => addToMeter(transaction, addition)),
      );
      if (reading instanceof HeddleError) throw reading;
      return reading;
    },
    isHealthy: () => runInTransaction(HOST_ROOM_ID, () => true).catch(() => false),
    close() {
      isClosed = true;
      collectionTimer.stop();
      clockProbeTimer.stop();
      for (const room of roomsById.values()) room.close();
      roomsById.clear();
    },
  };
}
