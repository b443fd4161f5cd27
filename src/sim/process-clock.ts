import type { CancelTimer, Clock } from '../base/clock.ts';

/** The clock and event loop of one simulated process. Every event is delivered through `runTask`. */
export class ProcessClock implements Clock {
  isTerminated = false;
  suspensionCount = 0;
  private completedSleepMs = 0;
  /** Defined only while the process is suspended. */
  private deferredTasks: (() => void)[] | undefined;
  private readonly startMs: number;
  /** Monotonic milliseconds for each millisecond of simulation time. */
  private readonly rate: number;
  private sleepStartMs: number | undefined;
  private readonly simulationClock: Clock;
  private readonly device: { wallOffsetMs: number };

  constructor(simulationClock: Clock, device: { wallOffsetMs: number }, rate = 1) {
    this.simulationClock = simulationClock;
    this.device = device;
    this.rate = rate;
    this.startMs = simulationClock.now();
  }

  get isSuspended(): boolean {
    return this.deferredTasks !== undefined;
  }

  /** The total duration of all sleeps, including the current one. */
  get sleptMs(): number {
    const nowMs = this.simulationClock.now();
    return this.completedSleepMs + (nowMs - (this.sleepStartMs ?? nowMs));
  }

  now(): number {
    return (
      ((this.sleepStartMs ?? this.simulationClock.now()) - (this.startMs + this.completedSleepMs)) * this.rate
    );
  }

  wall(): number {
    return this.simulationClock.now() + this.device.wallOffsetMs;
  }

  after(delayMs: number, callback: () => void): CancelTimer {
    const dueAtMs = this.now() + delayMs;
    let isCancelled = false;
    const handleTimer = (): void => {
      if (isCancelled) return;
      const remainingMs = dueAtMs - this.now();
      if (remainingMs > 1e-6)
        cancelTimer = this.simulationClock.after(remainingMs / this.rate, () => this.runTask(handleTimer));
      else callback();
    };
    // The extra microsecond ensures that the timer is never early, and that time advances when delayMs is 0.
    let cancelTimer = this.simulationClock.after(delayMs / this.rate + 1e-3, () => this.runTask(handleTimer));
    return () => {
      isCancelled = true;
      cancelTimer();
    };
  }

  runTask(task: () => void): void {
    if (this.isTerminated) return;
    if (this.deferredTasks) this.deferredTasks.push(task);
    else task();
  }

  /** Defers all tasks until `resumeProcess`. If `isSleep` is true, the monotonic clock also stops. */
  suspendProcess(isSleep: boolean): void {
    if (this.deferredTasks) return;
    this.deferredTasks = [];
    this.suspensionCount++;
    if (isSleep) this.sleepStartMs = this.simulationClock.now();
  }

  resumeProcess(): void {
    const { deferredTasks = [], simulationClock } = this;
    this.completedSleepMs = this.sleptMs;
    this.sleepStartMs = undefined;
    this.deferredTasks = undefined;
    for (const task of deferredTasks) simulationClock.after(0, () => this.runTask(task));
  }
}
