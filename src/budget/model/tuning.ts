/** Performance parameters of a budget. No value affects safety, and the simulator varies some of them. */
export const DEFAULT_TUNING = {
  /** `tryReserve` waits `tryTimeoutMs` for units that the pool or a peer has free. */
  tryTimeoutMs: 1000,

  /** In a long window or a fixed total, the largest fraction of the supply that a member holds in reserve. */
  spareFractionMax: 0.01,
  /**
   * A member returns its free units after `returnIdleMs` without usage, or after `hiddenIdleMs` in a hidden
   * page.
   */
  returnIdleMs: 10_000,
  hiddenIdleMs: 100,

  /** A lane that had demand within `demandLingerMs` is not idle, and keeps a lag of up to the slack. */
  demandLingerMs: 250,
  /** Added to the wake clamp's duration, for peers that respond late on a loaded machine. */
  wakeMarginMs: 400,
  /** The time within which the live members are expected to report after a rollover. */
  rolloverMs: 3000,
  /** The prediction horizon as a fraction of `renewAfterMs`. Units can be idle for about that long. */
  horizonFraction: 1 / 25,
  horizonMsMax: 2400,
  /** Bounds of the expected gap between consecutive requests, which is a tenth of the horizon. */
  requestGapMsMin: 5,
  requestGapMsMax: 20,
  jobMsMin: 0.5,

  /** The slack in time is `slackMsMin` plus a multiple of the propagation delay. */
  slackMsMin: 40,
  slackDelayMultiple: 1.5,
  /** Higher for a concurrency limit, because a slot is idle during a transfer. */
  slotSlackDelayMultiple: 3,
  /** Reusable units are allocated so as to cancel a lead over `lookaheadMultiple` times the slack. */
  lookaheadMultiple: 4,
  /** The largest slack multiplier of a member that owns less than its share. With 1, transfers never converge. */
  slackMultiplierMax: 1.3,

  /** Recomputing demand is linear in the lane count, so a round lasts one grant per `lanesPerGrant` lanes. */
  lanesPerGrant: 8,
  /** A plan allocates in about `planStepCount` steps, so that its cost is independent of the unit count. */
  planStepCount: 128,
  /** Free units are equalized after `idlePeriodMs` without contention. */
  idlePeriodMs: 1000,
  /** The minimum time for a transfer to appear in the peers' rows, excluding the round trip. */
  transferDelayMs: 150,
  /** An observer retains its restored units for `observerRetentionMs`, in case it becomes a participant. */
  observerRetentionMs: 3000,

  /**
   * The ceiling exceeds usage by `headroomMs` at the recent rate, which bounds the units in doubt after a
   * crash.
   */
  headroomMs: 80,
  rateSpanMsMin: 20,
  /** While requests wait, it covers all owned units if a write takes over `slowWriteFraction` of such a short window. */
  coveredWindowMsMax: 1000,
  slowWriteFraction: 0.005,
  /** After `ceilingIdleMs` without new usage, the ceiling is lowered to the exact usage. */
  ceilingIdleMs: 60,
  /** The longest delay before a change is written, in a room of any size. */
  writeDelayMsMax: 50,

  /** The minimum interval between notifications of changed snapshots. */
  notifyIntervalMs: 50,

  /** The interval between broadcasts by priority. Traffic is all-to-all, so it grows with the pair count. */
  publishIntervals: {
    high: { minMs: 5, perPairMs: 0.5 },
    contended: { minMs: 40, perPairMs: 1 },
    low: { minMs: 80, perPairMs: 2 },
  },
  /**
   * Pending changes are sent with the next heartbeat, unless it is late by a factor of `heartbeatLagFactor`.
   */
  heartbeatLagFactor: 1.1,
};

export type Tuning = typeof DEFAULT_TUNING;
