import { trackUndetectableSleep, trackUnfencedGrants } from './decision-exemptions.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';

export const SLOT_COUNT = 5;

interface Ownership {
  tab: Tab;
  resourceName: string;
}

interface HoldInterval extends Ownership {
  signal: AbortSignal;
}

/** Checks mutual exclusion through the public API, by reading each tab's `signal.aborted` and `slots()`. */
export class ExclusivityChecker {
  /** The tabs that have called `slots()` and not yet `releaseSlots()`. */
  readonly slotClaimants = new Set<Tab>();
  /** Number of lock grants and leadership terms recorded. */
  grantCount = 0;
  private readonly openIntervals = new Set<HoldInterval>();
  private readonly highestTokenByResource = new Map<string, number>();
  private readonly sleepPredicatesByTab = new Map<Tab, () => boolean>();
  private readonly unfencedTokens: Set<number>;
  private readonly simulation: Simulation;

  constructor(simulation: Simulation) {
    this.simulation = simulation;
    this.unfencedTokens = trackUnfencedGrants(simulation);
  }

  registerTab(tab: Tab): void {
    this.sleepPredicatesByTab.set(tab, trackUndetectableSleep(tab));
  }

  hasUndetectableSleep(tab: Tab): boolean {
    return this.sleepPredicatesByTab.get(tab)?.() === true;
  }

  /** Records that a routine started with `fencingToken` (a grant or term). Returns a function that records its end. */
  beginInterval(tab: Tab, resourceName: string, fencingToken: number, signal: AbortSignal): () => void {
    const highestToken = this.highestTokenByResource.get(resourceName) ?? 0;
    const interval = { tab, resourceName, signal };
    this.simulation.checkInvariant(
      fencingToken > highestToken || this.unfencedTokens.has(fencingToken) || this.hasUndetectableSleep(tab),
      () =>
        `The fencing token of ${resourceName} did not increase: ${tab.id} received ${fencingToken} after ${highestToken}.`,
    );
    this.highestTokenByResource.set(resourceName, Math.max(highestToken, fencingToken));
    this.grantCount++;
    this.openIntervals.add(interval);
    this.checkIntervals();
    return () => {
      this.checkIntervals();
      this.openIntervals.delete(interval);
    };
  }

  /** Deletes the intervals that have ended. Omits a frozen tab, which cannot read its signal until it resumes. */
  getActiveIntervals(resourceName?: string): HoldInterval[] {
    return [...this.openIntervals].filter((interval) => {
      const { tab, signal } = interval;
      if (tab.clock.isSuspended && !tab.clock.isTerminated) return false;
      if (tab.clock.isTerminated || signal.aborted) {
        this.openIntervals.delete(interval);
        return false;
      }
      return (
        (resourceName ?? interval.resourceName) === interval.resourceName && !this.hasUndetectableSleep(tab)
      );
    });
  }

  checkIntervals(): void {
    this.checkExclusivity(this.getActiveIntervals());
  }

  checkSlots(): void {
    const ownerships = [...this.slotClaimants]
      .filter((tab) => !tab.clock.isTerminated && !this.hasUndetectableSleep(tab))
      .flatMap((tab) =>
        (tab.cluster.slots(SLOT_COUNT) ?? []).map((slot) => ({ tab, resourceName: `slot ${slot}` })),
      );
    this.checkExclusivity(ownerships);
  }

  private checkExclusivity(ownerships: Ownership[]): void {
    const ownersByResource = new Map<string, Tab>();
    for (const { tab, resourceName } of ownerships) {
      const otherOwner = ownersByResource.get(resourceName);
      this.simulation.checkInvariant(
        !otherOwner,
        () => `Both ${otherOwner?.id} and ${tab.id} hold ${resourceName}.`,
      );
      ownersByResource.set(resourceName, tab);
    }
  }
}
