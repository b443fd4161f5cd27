import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { Heap } from '../../base/heap.ts';
import { KeyState } from './key-state.ts';

/** The interval of a key's usage estimate. After each, its unused units are returned, and an idle key is deleted. */
const USAGE_INTERVAL_MS = 2000;
/** The keys are swept in this many groups, by creation time, so that their reports delay no request for long. */
const SWEEP_GROUP_COUNT = 8;
const SWEEP_INTERVAL_MS = USAGE_INTERVAL_MS / SWEEP_GROUP_COUNT;
/** The delay of a report that no request waits for. */
export const REPORT_DELAY_MS = 10;

/** The keys that a member uses, and the order in which it reports them. All keys share its two timers. */
export class KeyTable {
  readonly stateByKey = new Map<string, KeyState>();
  /** False until all keys have been reported under the current lease. */
  isRestored = false;
  /** Insertion order is report order, so a hot key cannot starve the others. */
  private changedStates: KeyState[] = [];
  /** The first is swept next, and the last receives new keys. */
  private readonly sweepGroups = Array.from({ length: SWEEP_GROUP_COUNT }, (): KeyState[] => []);
  private readonly polls = new Heap<[dueAtMs: number, state: KeyState]>((left, right) => left[0] < right[0]);
  private readonly pollTimer: DeadlineTimer;
  private readonly sweepTimer: DeadlineTimer;
  private isStopped = false;
  private readonly clock: Clock;
  private readonly scheduleSync: (delayMs: number) => void;

  constructor(clock: Clock, scheduleSync: (delayMs: number) => void, onSweep: () => void) {
    this.clock = clock;
    this.scheduleSync = scheduleSync;
    this.pollTimer = new DeadlineTimer(clock, () => this.markDuePolls());
    this.sweepTimer = new DeadlineTimer(clock, () => {
      onSweep();
      this.sweepKeys();
    });
  }

  get hasChanges(): boolean {
    return this.changedStates.length > 0;
  }

  getState(key: string): KeyState {
    let state = this.stateByKey.get(key);
    if (state) return state;
    state = new KeyState(key);
    this.stateByKey.set(key, state);
    this.sweepGroups.at(-1)?.push(state);
    if (!this.sweepTimer.isScheduled && !this.isStopped) this.sweepTimer.scheduleWithin(SWEEP_INTERVAL_MS);
    return state;
  }

  markChanged(state: KeyState, isUrgent: boolean): void {
    if (isUrgent) this.scheduleSync(0);
    else if (!this.hasChanges) this.scheduleSync(REPORT_DELAY_MS);
    if (!state.isChanged) this.changedStates.push(state);
    state.isChanged = true;
  }

  schedulePoll(state: KeyState, delayMs: number): void {
    const dueAtMs = this.clock.now() + delayMs;
    if (dueAtMs >= (state.pollAtMs ?? Number.POSITIVE_INFINITY)) return;
    state.pollAtMs = dueAtMs;
    this.polls.push([dueAtMs, state]);
    this.pollTimer.scheduleWithin(delayMs);
  }

  /** Passes the changed keys to `reportState` in order, and keeps those for which it returns false. */
  removeChangedStates(reportState: (state: KeyState) => boolean): void {
    const { changedStates } = this;
    this.changedStates = [];
    for (const state of changedStates) {
      if (!state.isChanged) continue;
      state.isChanged = false;
      if (!reportState(state)) this.markChanged(state, true);
    }
  }

  /** Returns all free units, and reports every key again. */
  resetKeys(): void {
    for (const state of this.stateByKey.values()) {
      state.discardFreeUnits();
      for (const lane of state.lanes) lane.refusedUntilMs = undefined;
      state.reachableUnits = Number.POSITIVE_INFINITY;
      this.markChanged(state, true);
    }
  }

  stop(): void {
    this.isStopped = true;
    this.pollTimer.stop();
    this.sweepTimer.stop();
  }

  private markDuePolls(): void {
    const nowMs = this.clock.now();
    for (let poll = this.polls.peek(); poll; poll = this.polls.peek()) {
      const [dueAtMs, state] = poll;
      if (dueAtMs > nowMs) {
        this.pollTimer.scheduleWithin(dueAtMs - nowMs);
        return;
      }
      this.polls.pop();
      if (state.pollAtMs !== dueAtMs) continue;
      state.pollAtMs = undefined;
      if (state.lanes.some(({ queue }) => queue.requestCount > 0)) this.markChanged(state, true);
    }
  }

  private sweepKeys(): void {
    const keptStates: KeyState[] = [];
    for (const state of this.sweepGroups.shift() ?? []) {
      let isIdle = !state.isInFlight;
      for (const lane of state.lanes) {
        lane.rotateUsage();
        if (lane.prefetchUnits > 0 || !lane.isEmpty) isIdle = false;
        if (lane.freeUnits > lane.prefetchUnits || lane.chargedUnits > 0) this.markChanged(state, false);
      }
      if (isIdle && !state.isChanged) this.stateByKey.delete(state.key);
      else keptStates.push(state);
    }
    this.sweepGroups.push(keptStates);
    if (this.stateByKey.size > 0 && !this.isStopped) this.sweepTimer.scheduleWithin(SWEEP_INTERVAL_MS);
  }
}
