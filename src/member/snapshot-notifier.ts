import { type Clock, DeadlineTimer } from '../base/clock.ts';

/** `budgetName` is undefined for the cluster snapshot. */
type StaleListener = (budgetName: string | undefined) => void;

/** Reports each stale snapshot to `onStale` at most once per `intervalMs`. */
export class SnapshotNotifier {
  private readonly staleNames = new Set<string | undefined>();
  private readonly timer: DeadlineTimer;
  private readonly intervalMs: number;
  private readonly onStale: StaleListener;
  private isClosed = false;

  constructor(clock: Clock, intervalMs: number, onStale: StaleListener) {
    this.timer = new DeadlineTimer(clock, () => this.notifyListener());
    this.intervalMs = intervalMs;
    this.onStale = onStale;
  }

  markStale(budgetName: string | undefined): void {
    this.staleNames.add(budgetName);
    if (!this.timer.isScheduled && !this.isClosed) this.timer.scheduleWithin(this.intervalMs);
  }

  /** Reports the stale snapshots at once, and none afterwards. */
  close(): void {
    this.isClosed = true;
    this.notifyListener();
  }

  private notifyListener(): void {
    this.timer.stop();
    const budgetNames = [...this.staleNames];
    this.staleNames.clear();
    for (const budgetName of budgetNames) this.onStale(budgetName);
  }
}
