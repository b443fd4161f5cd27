/** The limiting algorithms of the mock providers. They share no code with Heddle, and read no clock. */

export interface QuotaSpec {
  algorithm: 'sliding-window' | 'token-bucket' | 'fixed-window';
  units: number;
  windowMs: number;
}

export interface Quota {
  readonly spec: QuotaSpec;
  /** Negative after corrections above the estimates. */
  getRemainingUnits(nowMs: number): number;
  /** Returns the time until `units` are available, if nothing else is debited or corrected. */
  getWaitMs(nowMs: number, units: number): number;
  /** Returns a function that replaces the debited `units` with the real usage. */
  debit(nowMs: number, units: number): (nowMs: number, usedUnits: number) => void;
}

function createWindow(spec: QuotaSpec, getExpiryMs: (nowMs: number) => number): Quota {
  let debits: { units: number; expiresAtMs: number }[] = [];
  function getRemainingUnits(nowMs: number): number {
    debits = debits.filter(({ expiresAtMs }) => expiresAtMs > nowMs);
    return debits.reduce((remainingUnits, { units }) => remainingUnits - units, spec.units);
  }
  return {
    spec,
    getRemainingUnits,
    getWaitMs(nowMs, units) {
      let shortfall = units - getRemainingUnits(nowMs);
      let waitMs = 0;
      for (const debit of debits) {
        if (shortfall <= 0) break;
        shortfall -= debit.units;
        waitMs = debit.expiresAtMs - nowMs;
      }
      return waitMs;
    },
    debit(nowMs, units) {
      const debit = { units, expiresAtMs: getExpiryMs(nowMs) };
      debits.push(debit);
      return (_, usedUnits) => {
        debit.units = usedUnits;
      };
    },
  };
}

function createBucket(spec: QuotaSpec): Quota {
  const unitsPerMs = spec.units / spec.windowMs;
  let level = spec.units;
  let updatedAtMs = Number.NEGATIVE_INFINITY;
  function addUnits(nowMs: number, units: number): number {
    const refilledLevel = Math.min(spec.units, level + (nowMs - updatedAtMs) * unitsPerMs);
    level = Math.min(spec.units, refilledLevel + units);
    updatedAtMs = nowMs;
    return level;
  }
  return {
    spec,
    getRemainingUnits: (nowMs) => addUnits(nowMs, 0),
    getWaitMs: (nowMs, units) => Math.max(0, (units - addUnits(nowMs, 0)) / unitsPerMs),
    debit(nowMs, units) {
      addUnits(nowMs, -units);
      return (correctedAtMs, usedUnits) => addUnits(correctedAtMs, units - usedUnits);
    },
  };
}

/** A fixed window resets at `resetAtMs`, and at every multiple of `spec.windowMs` before and after it. */
export function createQuota(spec: QuotaSpec, resetAtMs: number): Quota {
  const { algorithm, windowMs } = spec;
  switch (algorithm) {
    case 'token-bucket':
      return createBucket(spec);
    case 'sliding-window':
      return createWindow(spec, (nowMs) => nowMs + windowMs);
    case 'fixed-window':
      return createWindow(
        spec,
        (nowMs) => resetAtMs + (Math.floor((nowMs - resetAtMs) / windowMs) + 1) * windowMs,
      );
  }
}

/** Returns the units that an unused quota allows in `durationMs`, which is a multiple of `windowMs`. */
export function getCapacity({ algorithm, units, windowMs }: QuotaSpec, durationMs: number): number {
  return units * (durationMs / windowMs + (algorithm === 'token-bucket' ? 1 : 0));
}
