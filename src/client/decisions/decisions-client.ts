import { bindAsyncContext } from '../../base/async-context.ts';
import { checkFunction, checkInteger, checkNumber, checkOptions } from '../../base/check.ts';
import type { Clock } from '../../base/clock.ts';
import { Emitter, type Unsubscribe } from '../../base/emitter.ts';
import { createClosedError, createErrorFromFault } from '../../base/errors.ts';
import { normalizeKey } from '../../protocol/check-key.ts';
import type {
  DecisionCommand,
  DecisionEvent,
  Decisions,
  DecisionsSnapshot,
  ElectOptions,
  LeaderContext,
  LockContext,
  LockOptions,
  MeterOptions,
  MeterReading,
} from '../../protocol/decision-types.ts';
import { SLOTS_MAX } from '../../protocol/limits.ts';
import { ClaimRegistry } from './claim-registry.ts';
import { ElectionHandle } from './election-handle.ts';
import { LockClient } from './lock-client.ts';
import type { ValueCipher } from './lock-value.ts';
import { MeterClient } from './meter-client.ts';
import { PulseHandle, SlotHandle } from './slot-handles.ts';

const PULSE_INTERVAL_MS_MIN = 10;

export interface DecisionClientOptions {
  clock: Clock;
  /** The room's keys, which encrypt lock values. If undefined, the arbiter receives them as plain text. */
  room: ValueCipher | undefined;
  sendCommand(command: DecisionCommand): void;
}

/** Implements `Decisions` on the caller's thread. A `DecisionAgent` sends its requests to the arbiter. */
export class DecisionClient implements Omit<Decisions, 'tryLock'> {
  private readonly slotChangeEmitter = new Emitter();
  /** Registers a listener for changes to this member's slots. */
  readonly onSlotsChange = this.slotChangeEmitter.on;
  private readonly snapshotEmitter = new Emitter<[DecisionsSnapshot]>();
  private readonly registry: ClaimRegistry;
  private readonly lockClient: LockClient;
  private readonly meterClient: MeterClient;
  private readonly slotHandlesByCount = new Map<number, SlotHandle>();
  private readonly electionHandles = new Set<ElectionHandle>();
  private isClosing = false;

  constructor(options: DecisionClientOptions) {
    this.registry = new ClaimRegistry(options.clock, options.sendCommand);
    this.lockClient = new LockClient(this.registry, options.room);
    this.meterClient = new MeterClient(this.registry);
  }

  /** With `isTry`, it resolves to null if the lock is held. */
  lock<T>(
    name: string,
    routine: (context: LockContext) => T | Promise<T>,
    options: LockOptions = {},
    isTry = false,
  ): Promise<T> {
    return this.isClosing
      ? Promise.reject(createClosedError())
      : this.lockClient.runWithLock(name, routine, options, isTry);
  }

  slots(count: number): readonly number[] | null {
    const existingHandle = this.slotHandlesByCount.get(count);
    if (existingHandle) return existingHandle.getOwnedSlots();
    checkInteger('count', count, 1, SLOTS_MAX);
    if (this.isClosing) return null;
    const { registry } = this;
    const claim = { kind: 'slots', id: registry.allocateId(), count, round: 0 } as const;
    const handle = new SlotHandle(registry, claim, () => this.slotChangeEmitter.emit());
    registry.addHandle(handle);
    this.slotHandlesByCount.set(count, handle);
    return null;
  }

  releaseSlots(count: number): void {
    const handle = this.slotHandlesByCount.get(checkInteger('count', count, 1, SLOTS_MAX));
    if (!handle) return;
    // Notify listeners before deleting the handle: a listener that calls `slots(count)` would create a new claim.
    handle.expireGrant();
    this.slotHandlesByCount.delete(count);
    this.registry.removeHandle(handle);
  }

  pulse(name: string, everyMs: number, routine: () => unknown): () => void {
    const normalizedName = normalizeKey('name', name);
    checkInteger('everyMs', everyMs, PULSE_INTERVAL_MS_MIN);
    checkFunction('routine', routine);
    const handle = new PulseHandle(this.registry, normalizedName, everyMs, routine);
    this.registry.addHandle(handle);
    return () => this.registry.removeHandle(handle);
  }

  meter(key: string, amount: number, options: MeterOptions): Promise<MeterReading> {
    return this.meterClient.addAmount(key, amount, options);
  }

  elect(name: string, options: ElectOptions, onElected: (context: LeaderContext) => unknown): () => void {
    const normalizedName = normalizeKey('name', name);
    checkOptions('options', options, ['votes', 'quorum']);
    const votes = checkNumber('votes', options.votes ?? 1);
    const quorum = checkInteger('quorum', options.quorum ?? 1, 1);
    checkFunction('lead', onElected);
    const candidacy = { name: normalizedName, votes, quorum };
    const handle: ElectionHandle = new ElectionHandle(this.registry, candidacy, onElected, () =>
      this.electionHandles.delete(handle),
    );
    this.registry.addHandle(handle);
    this.electionHandles.add(handle);
    return () => handle.withdrawCandidacy();
  }

  watchDecisions(listener: (snapshot: DecisionsSnapshot) => void): Unsubscribe {
    checkFunction('listener', listener);
    const unsubscribe = this.snapshotEmitter.on(bindAsyncContext(listener));
    this.sendWatchState();
    return () => {
      unsubscribe();
      if (this.snapshotEmitter.listenerCount === 0) this.sendWatchState();
    };
  }

  handleEvent(event: DecisionEvent): void {
    switch (event.type) {
      case 'probe':
        this.registry.flushClaims();
        break;
      case 'status':
        this.registry.handleStatus(event.sequence, event.statuses);
        break;
      case 'pulse': {
        const handle = this.registry.getHandle(event.id);
        if (handle instanceof PulseHandle) void handle.runPeriod(event.deadlineWallMs);
        break;
      }
      case 'metered':
        this.meterClient.settleBatch(event.id, event.results);
        break;
      case 'pushed':
        this.lockClient.pushResolversById.get(event.id)?.(event.fault);
        break;
      case 'overview':
        this.snapshotEmitter.emit(buildSnapshot(event));
        break;
      case 'fault':
        this.lockClient.rejectQueuedCalls(createErrorFromFault(event.fault));
        this.registry.rejectWaitingCalls(createErrorFromFault(event.fault));
        break;
      case 'closed':
        this.close();
    }
  }

  /** Call before the new agent starts. Grants expire, meter calls reject, and waiting claims are resent. */
  handleWorkerRestart(): void {
    this.registry.handleWorkerRestart();
    this.meterClient.rejectAllBatches({
      code: 'worker-failed',
      message: 'The worker was restarted during a meter() call; amount may have been added.',
    });
    if (this.snapshotEmitter.listenerCount > 0) this.sendWatchState();
  }

  /** For `pagehide`: releases every grant immediately and withdraws the waiting claims. */
  suspendClaims(): void {
    this.registry.setSuspended(true);
  }

  /** For a page restored from the back/forward cache: resends the claims. */
  resumeClaims(): void {
    this.registry.setSuspended(false);
  }

  close(): void {
    if (this.isClosing) return;
    this.isClosing = true;
    const error = createClosedError();
    this.lockClient.rejectQueuedCalls(error);
    for (const handle of this.electionHandles) handle.close(error);
    this.registry.close();
    this.meterClient.rejectAllBatches(error);
    this.snapshotEmitter.clear();
  }

  private sendWatchState(): void {
    if (this.isClosing) return;
    this.registry.sendCommand({ type: 'watch', isWatching: this.snapshotEmitter.listenerCount > 0 });
  }
}

function buildSnapshot({
  overview,
  nowMs,
  connected,
}: DecisionEvent & { type: 'overview' }): DecisionsSnapshot {
  const slots = overview.slots.map(({ count, shares }) => {
    const owners = new Array<string | null>(count).fill(null);
    for (const { member, runs: slotRanges } of shares) {
      for (const [startIndex, endIndex] of slotRanges) owners.fill(member, startIndex, endIndex);
    }
    return { count, owners };
  });
  return { ...overview, slots, nowMs, connected };
}
