import type { DemandTree, LaneDemand } from '../demand/demand-tree.ts';
import type { BudgetAccount } from '../model/account.ts';
import type { Lane } from '../model/lane-tree.ts';
import { RateEstimator } from '../model/rate-estimator.ts';
import type { Tuning } from '../model/tuning.ts';

/**
 * The lead that the local member may take over its peers without a message. If units renew faster than changes
 * propagate, the slack also depends on `ownedUnits`, the one current value that a member has. With past service
 * alone, all members of a lane would transfer all their units at once, and then receive them all back.
 */
export class Slack {
  /** The cluster's throughput multiplied by the slack in time. */
  units = 1;
  /** The expected number of further uses of each unit in use by its owner. */
  lookaheadFactor = 0;
  private reachableUnits = 0;
  private dependsOnOwnership = false;
  private throughput = new RateEstimator();
  private readonly account: BudgetAccount;
  private readonly tuning: Tuning;

  constructor(account: BudgetAccount, tuning: Tuning) {
    this.account = account;
    this.tuning = tuning;
  }

  resetThroughput(): void {
    this.throughput = new RateEstimator();
  }

  /** `reachableUnits` and `accountUnits` are those of the member's shard. */
  updateSlack(
    nowMs: number,
    propagationDelayMs: number,
    reachableUnits: number,
    demands: readonly LaneDemand[],
    accountUnits = this.account.page.units,
  ): void {
    const { tuning } = this;
    const { ledger, renewals } = this.account;
    const renewAfterMs = renewals?.renewAfterMs;
    const isConcurrencyLimit = renewAfterMs === 0;
    const delayMultiple = isConcurrencyLimit ? tuning.slotSlackDelayMultiple : tuning.slackDelayMultiple;
    const slackMs = tuning.slackMsMin + delayMultiple * propagationDelayMs;
    const measuredRate = this.throughput.updateRate(
      nowMs,
      ledger.sumRows((row) => row.chargedUnits),
    );
    // A request for more than an equal part requires the peers to transfer all that they own.
    const hasLargeRequest = demands.some(
      ({ nextShortfall }) => (nextShortfall - 1) * demands.length >= reachableUnits,
    );
    // With the measured rate alone, units in transit would reduce the slack, which would cause more transfers.
    const unitsPerMs = Math.max(
      measuredRate,
      renewAfterMs && !hasLargeRequest ? accountUnits / renewAfterMs : 0,
    );
    this.units = Math.max(1, Math.floor(unitsPerMs * slackMs));
    this.reachableUnits = Math.max(1, reachableUnits);
    this.dependsOnOwnership = !!renewAfterMs && !hasLargeRequest && renewAfterMs < slackMs;
    this.lookaheadFactor =
      isConcurrencyLimit || this.dependsOnOwnership
        ? Math.floor((tuning.lookaheadMultiple * this.units) / this.reachableUnits)
        : 0;
  }

  /** Whether the local member, in `lane`, leads `competingDemand` by more than the slack. */
  isExhausted(lane: Lane, competingDemand: DemandTree): boolean {
    const { row } = this.account;
    if (!this.dependsOnOwnership) return competingDemand.exceedsSlack(lane, row, this.units);
    const entitledUnits = this.reachableUnits * (competingDemand.getMemberShare(row.peerId) || 1);
    // entitledUnits is rarely an integer, so one extra unit does not count as excess.
    const excessFraction = (this.account.ownedUnits - 1) / entitledUnits - 1;
    const { slackMultiplierMax, lookaheadMultiple } = this.tuning;
    const multiplier = Math.min(slackMultiplierMax, Math.max(0, 1 - lookaheadMultiple * excessFraction));
    return competingDemand.exceedsSlack(lane, row, this.units * multiplier);
  }
}
