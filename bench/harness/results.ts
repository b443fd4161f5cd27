export interface Measurement {
  value: number;
  p99Ms?: number;
}

/** Compares Heddle with another library, or with itself on a different input. */
export interface Comparison {
  label: string;
  baselineLabel: string;
  unit: string;
  heddle: Measurement;
  peer: Measurement;
  better: 'higher' | 'lower';
  /** Minimum `advantage` that meets the target. */
  target?: number;
}

export interface Metric {
  label: string;
  value: number;
  unit: string;
  atMost?: number;
  atLeast?: number;
}

/** Duration of one feature on a small and a large input. */
export interface Scaling {
  label: string;
  small: { input: string; ms: number };
  large: { input: string; ms: number };
  /** Ratio of the input sizes, and the upper bound of `timeRatio`. */
  inputRatio: number;
}

export interface QuotaUsage {
  usedPercent: number;
  callCount: number;
  rejectedCount: number;
  /** The unused percentage of the limit plus the rejected percentage of the calls. */
  lossPercent: number;
}

/** How much of a provider's limit each limiter uses on one workload. */
export interface Utilization {
  label: string;
  /** Absent if `--limiter` excludes Heddle. */
  heddle?: QuotaUsage;
  peers: (QuotaUsage & { label: string })[];
  ideal: QuotaUsage;
  minUsedPercent?: number;
  maxRejectedFraction: number;
}

type Evaluated<Kind, Fields> = Fields & { kind: Kind; isTargetMet: boolean | null };

export type Result =
  | Evaluated<'comparison', Comparison & { advantage: number }>
  | Evaluated<'metric', Metric>
  | Evaluated<'scaling', Scaling & { timeRatio: number }>
  | Evaluated<'utilization', Utilization & { bestPeerLossPercent?: number; maxLossPercent: number }>;

export function evaluateComparison(comparison: Comparison): Result {
  const { heddle, peer, better, target } = comparison;
  const advantage = better === 'higher' ? heddle.value / peer.value : peer.value / heddle.value;
  return {
    kind: 'comparison',
    ...comparison,
    advantage,
    isTargetMet: target === undefined ? null : advantage >= target,
  };
}

export function evaluateMetric(metric: Metric): Result {
  const { value, atMost, atLeast } = metric;
  const hasBounds = atMost !== undefined || atLeast !== undefined;
  return {
    kind: 'metric',
    ...metric,
    isTargetMet: hasBounds ? value <= (atMost ?? value) && value >= (atLeast ?? value) : null,
  };
}

export function evaluateScaling(scaling: Scaling): Result {
  const timeRatio = scaling.large.ms / scaling.small.ms;
  return { kind: 'scaling', ...scaling, timeRatio, isTargetMet: timeRatio <= scaling.inputRatio };
}

/** Heddle's loss may be half of the best peer's, or 2 points above the ideal limiter's, whichever is larger. */
export function evaluateUtilization(utilization: Utilization): Result {
  const { heddle, peers, ideal, minUsedPercent = 0, maxRejectedFraction } = utilization;
  const bestPeerLossPercent =
    peers.length > 0 ? Math.min(...peers.map(({ lossPercent }) => lossPercent)) : undefined;
  const maxLossPercent = Math.max((bestPeerLossPercent ?? 0) / 2, ideal.lossPercent + 2);
  return {
    kind: 'utilization',
    ...utilization,
    bestPeerLossPercent,
    maxLossPercent,
    isTargetMet: heddle
      ? heddle.usedPercent >= minUsedPercent &&
        heddle.rejectedCount <= maxRejectedFraction * heddle.callCount &&
        heddle.lossPercent <= maxLossPercent
      : null,
  };
}
