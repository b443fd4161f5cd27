import type { WaitDescription } from '../../budget/admission/admission-errors.ts';
import { WaitQueue } from '../../budget/model/wait-queue.ts';
import type { KeyReport, LaneReport } from '../../protocol/key-exchange.ts';
import type { ReservationRequest } from '../../protocol/reservation-request.ts';

/** A lane prefetches only after this many calls in one usage interval. */
const HOT_ADMISSION_COUNT = 2;
/** The prefetch is this multiple of recent use, so that an irregular load seldom exhausts it. */
const PREFETCH_FACTOR = 3;

const QUEUES_POOLED_MAX = 1024;
const EMPTY_QUEUE = new WaitQueue();
/** Most lanes wait for one round trip only, and creating a queue costs more than the rest of an admission. */
const pooledQueues: WaitQueue[] = [];

/** A member's units and requests in one lane of one key. The arbiter counts its units as held until it reports them. */
export class KeyLane {
  /** Change it only through `addRequest` and `removeRequest`. */
  queue = EMPTY_QUEUE;
  /** The number of queued requests that the next refusal rejects. */
  tryCount = 0;
  /** The last refusal, while it applies. */
  wait: (WaitDescription & { refusedAtMs: number }) | undefined = undefined;
  /** Until this time, a `tryReserve` of at least `refusedCost` is rejected without a report. */
  refusedUntilMs: number | undefined = undefined;
  refusedCost = 0;
  /** While `freeUnits` is above it, charges are reported only by a sweep. */
  refillUnits = 0;
  freeUnits = 0;
  earmarkedUnits = 0;
  /** The part of `earmarkedUnits` whose work has not started. */
  unstartedUnits = 0;
  /** Not yet reported. */
  startedUnits = 0;
  chargedUnits = 0;
  chargedAtMs = Number.NEGATIVE_INFINITY;
  /** The admissions since the last sweep. */
  admissionCount = 0;
  admittedUnits = 0;
  /** The units admitted between the last two sweeps, if the lane was hot. */
  private previousUnits = 0;
  readonly name: string;

  constructor(name: string) {
    this.name = name;
  }

  get isEmpty(): boolean {
    return this.queue.requestCount + this.freeUnits + this.earmarkedUnits + this.chargedUnits === 0;
  }

  get prefetchUnits(): number {
    const callCount = this.admissionCount + Math.min(1, this.queue.requestCount);
    const currentUnits = callCount >= HOT_ADMISSION_COUNT ? this.admittedUnits : 0;
    return PREFETCH_FACTOR * (this.previousUnits + currentUnits);
  }

  addRequest(request: ReservationRequest): void {
    if (this.queue === EMPTY_QUEUE) this.queue = pooledQueues.pop() ?? new WaitQueue();
    this.queue.addRequest(request);
  }

  removeRequest(request: ReservationRequest): void {
    const { queue } = this;
    queue.removeRequest(request);
    if (queue.requestCount > 0) return;
    if (pooledQueues.length < QUEUES_POOLED_MAX) pooledQueues.push(queue);
    this.queue = EMPTY_QUEUE;
  }

  addCharge(units: number, chargedAtMs: number): void {
    if (units <= 0) return;
    this.chargedAtMs = this.chargedUnits > 0 ? Math.max(this.chargedAtMs, chargedAtMs) : chargedAtMs;
    this.chargedUnits += units;
  }

  /** Starts the next interval of the usage estimate. */
  rotateUsage(): void {
    this.previousUnits = this.admissionCount >= HOT_ADMISSION_COUNT ? this.admittedUnits : 0;
    this.admissionCount = this.admittedUnits = 0;
  }

  /** Returns the charges, and the free units beyond `prefetchUnits` or `spareUnitsMax`. `nextRequest` is the first that waits. */
  createReport(
    nextRequest: ReservationRequest | undefined,
    spareUnitsMax: number,
    nowMs: number,
  ): LaneReport {
    const { queue, chargedUnits, startedUnits } = this;
    const targetUnits = Math.min(spareUnitsMax, this.prefetchUnits);
    // Two members that each kept a part of a large cost could block each other.
    this.freeUnits = nextRequest ? 0 : Math.min(this.freeUnits, targetUnits);
    this.chargedUnits = this.startedUnits = 0;
    this.refusedUntilMs = undefined;
    this.refusedCost = nextRequest?.cost ?? 0;
    this.refillUnits = targetUnits / 4;
    const [requestCount, demandUnits] = nextRequest ? queue.getContendingTotals(nextRequest) : [0, 0];
    return [
      this.name,
      this.freeUnits + this.earmarkedUnits,
      chargedUnits,
      chargedUnits > 0 ? Math.max(0, Math.floor(nowMs - this.chargedAtMs)) : 0,
      this.freeUnits + this.unstartedUnits,
      startedUnits,
      Math.min(demandUnits, Number.MAX_SAFE_INTEGER),
      nextRequest?.cost ?? 0,
      this.freeUnits < targetUnits / 2 ? targetUnits - this.freeUnits : 0,
      Math.max(0, requestCount - this.tryCount),
    ];
  }
}

/** What a member knows of one key. It exists only while the key is in use. */
export class KeyState {
  lanes: KeyLane[] = [];
  /** Whether free units must be returned, because the key is contended or paused. */
  mustYield = false;
  /** A pause and a resume that the arbiter has not been sent. */
  pausedUntilMs: number | undefined = undefined;
  isResumed = false;
  /** Whether it awaits a report. */
  isChanged = false;
  isInFlight = false;
  reachableUnits = Number.POSITIVE_INFINITY;
  pollAtMs: number | undefined = undefined;
  readonly key: string;

  constructor(key: string) {
    this.key = key;
  }

  getLane(name: string): KeyLane {
    for (const lane of this.lanes) if (lane.name === name) return lane;
    const lane = new KeyLane(name);
    // `push` would allocate space for 17 lanes, and most keys use one.
    this.lanes = this.lanes.length === 0 ? [lane] : this.lanes.concat(lane);
    return lane;
  }

  /** Whether a report would contain nothing but a charge of `units`. */
  hasOnlyCharge(units: number): boolean {
    const lane = this.lanes[0] as KeyLane;
    return (
      this.lanes.length === 1 &&
      lane.chargedUnits === units &&
      lane.startedUnits <= units &&
      lane.queue.requestCount + lane.freeUnits + lane.earmarkedUnits === 0 &&
      this.pausedUntilMs === undefined &&
      !this.isResumed
    );
  }

  /** Without `includesDemand`, it requests nothing. */
  createReport(spareUnitsMax: number, includesDemand: boolean, nowMs: number): KeyReport {
    const lanes = this.lanes.map((lane) => {
      const nextRequest = includesDemand
        ? (lane.queue.selectNextRequest(this.reachableUnits) ??
          lane.queue.selectNextRequest(Number.POSITIVE_INFINITY))
        : undefined;
      return lane.createReport(nextRequest, this.mustYield ? 0 : spareUnitsMax, nowMs);
    });
    const pauseMs = Math.max(0, Math.ceil((this.pausedUntilMs ?? nowMs) - nowMs));
    const report: KeyReport = [this.key, lanes, pauseMs, this.isResumed];
    this.pausedUntilMs = undefined;
    this.isResumed = false;
    this.isInFlight = true;
    return report;
  }

  /** Takes back the charges, pause and resume of a report that the arbiter did not apply. */
  restoreReport([, lanes, pauseMs, isResumed]: KeyReport, nowMs: number): void {
    for (const [lane, , chargedUnits] of lanes) this.getLane(lane).addCharge(chargedUnits, nowMs);
    if (pauseMs > 0 && !this.isResumed)
      this.pausedUntilMs = Math.max(this.pausedUntilMs ?? 0, nowMs + pauseMs);
    this.isResumed ||= isResumed;
    this.isInFlight = false;
  }

  /** The arbiter counts them as held until the next report. */
  discardFreeUnits(): void {
    for (const lane of this.lanes) lane.freeUnits = 0;
  }
}
