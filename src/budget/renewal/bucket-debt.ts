/**
 * One started request and what followed it, until the next one started. It maps the debt `d` before it to
 * `max(max(d, marginUnits) + units + offset, lowerBound)`.
 */
export interface DebtSegment {
  /** The reserved cost while the request runs, and its real cost afterwards. */
  units: number;
  /** The refill that does not count for the request, because it accrued before the request was counted. */
  marginUnits: number;
  isRunning: boolean;
  offset: number;
  lowerBound: number;
}

/**
 * The units that a token bucket lacks, if each request is debited at its start. A running request counts at its reserved
 * cost. When it ends, the debt is recomputed as if its real cost had been known, so an unused estimate costs no refill.
 */
export class BucketDebt {
  /** The first segment has no request. Ended segments are merged into their predecessors. */
  private segments: DebtSegment[] = [
    { units: 0, marginUnits: 0, isRunning: false, offset: 0, lowerBound: 0 },
  ];
  /** Undefined after a segment has changed. */
  private cachedUnits: number | undefined = 0;

  get units(): number {
    this.cachedUnits ??= this.recomputeUnits();
    return this.cachedUnits;
  }

  /** Adds a charge, or with negative `units`, a refill. */
  addUnits(units: number): void {
    const segment = this.segments.at(-1) as DebtSegment;
    segment.offset += units;
    segment.lowerBound = Math.max(0, segment.lowerBound + units);
    if (this.cachedUnits !== undefined) this.cachedUnits = Math.max(0, this.cachedUnits + units);
  }

  startSegment(units: number, marginUnits: number): DebtSegment {
    const segment = { units, marginUnits, isRunning: true, offset: 0, lowerBound: 0 };
    this.segments.push(segment);
    if (this.cachedUnits !== undefined) this.cachedUnits = Math.max(this.cachedUnits, marginUnits) + units;
    return segment;
  }

  endSegment(segment: DebtSegment, units: number): void {
    segment.units = units;
    segment.isRunning = false;
    this.cachedUnits = undefined;
  }

  private recomputeUnits(): number {
    const segments: DebtSegment[] = [];
    for (const segment of this.segments) {
      const previous = segments.at(-1);
      if (!previous || segment.isRunning) segments.push(segment);
      else {
        previous.offset += segment.units + segment.offset;
        previous.lowerBound = applySegment(previous.lowerBound, segment);
      }
    }
    this.segments = segments;
    return segments.reduce(applySegment, 0);
  }
}

function applySegment(debtUnits: number, { units, marginUnits, offset, lowerBound }: DebtSegment): number {
  return Math.max(Math.max(debtUnits, marginUnits) + units + offset, lowerBound);
}
