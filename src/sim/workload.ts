import type { Tab } from './tab.ts';

/** Drives one feature through the public API, and checks its guarantees with `simulation.checkInvariant`. */
export interface Workload {
  /** Called before any tab is opened. */
  prepareRoom?(): Promise<void>;
  /** Called when `tab` has joined, initially or as the replacement of a terminated tab. */
  addTab(tab: Tab): Promise<void> | void;
  /** Makes one random API call on a running `tab` while faults are injected. */
  runRandomAction(tab: Tab): void;
  /** The records of `memberIds` were lost. If `haveStopped`, their device has disappeared, and they never run again. */
  onStorageLoss?(memberIds: readonly string[], haveStopped: boolean): void;
  /** Called at the instant when all faults are cleared. Tabs may still be restarting. */
  onFaultsCleared?(): void;
  /** Checks convergence and liveness after all faults are cleared. Returns the total operation count. */
  runFinalChecks(): Promise<number>;
}
