import { bindAsyncContext } from '../../base/async-context.ts';
import type { ClaimStatus } from '../../protocol/arbiter-replies.ts';
import type { LeaseClaim } from '../../protocol/arbiter-requests.ts';
import { listSlots } from '../../protocol/slot-ranges.ts';
import { type ClaimHandle, type ClaimRegistry, LOCAL_LEASE_MS } from './claim-registry.ts';

/** State of this member's claim on one set of slots. */
export class SlotHandle implements ClaimHandle {
  validForMs: number | undefined;
  private ownedSlots: readonly number[] | null = null;
  private serializedRanges = '';
  private hasLoggedRejection = false;
  protected readonly registry: ClaimRegistry;
  readonly claim: LeaseClaim & { kind: 'slots' | 'pulse' };
  private readonly onSlotsChange: (() => void) | undefined;

  constructor(
    registry: ClaimRegistry,
    claim: LeaseClaim & { kind: 'slots' | 'pulse' },
    onSlotsChange?: () => void,
  ) {
    this.registry = registry;
    this.claim = claim;
    this.onSlotsChange = onSlotsChange;
  }

  /** Returns the same array until the assignment changes, and null while the lease is not valid. */
  getOwnedSlots(): readonly number[] | null {
    return this.registry.getRemainingMs(this.validForMs) > 0 ? this.ownedSlots : null;
  }

  applyStatus(status: ClaimStatus | undefined): void {
    const { claim, registry } = this;
    if (status?.is === 'refused' && !this.hasLoggedRejection) {
      this.hasLoggedRejection = true;
      const description = claim.kind === 'pulse' ? `pulse "${claim.name}"` : `slots(${claim.count})`;
      console.error(
        `Heddle: ${description} is not assigned while the room is at its limit (${status.reason}).`,
      );
    }
    if (status?.is !== 'owner') {
      this.expireGrant();
      return;
    }
    // The flush acknowledges `round`. It is deferred, so the revoked slots are dropped below before it is sent.
    if (status.round !== claim.round) registry.scheduleFlush();
    claim.round = status.round;
    if (registry.getRemainingMs(LOCAL_LEASE_MS) <= 0) {
      this.expireGrant();
      return;
    }
    this.validForMs = LOCAL_LEASE_MS;
    const serializedRanges = status.runs.join();
    if (this.ownedSlots && serializedRanges === this.serializedRanges) return;
    this.serializedRanges = serializedRanges;
    this.ownedSlots = Object.freeze(listSlots(status.runs));
    this.onSlotsChange?.();
  }

  expireGrant(): void {
    if (this.validForMs === undefined) return;
    this.validForMs = undefined;
    this.ownedSlots = null;
    this.onSlotsChange?.();
  }
}

/** State of one `pulse()` call. A pulse is a set of one slot, whose owner runs `routine`. */
export class PulseHandle extends SlotHandle {
  private isRoutineRunning = false;
  private readonly name: string;
  private readonly routine: () => unknown;

  constructor(registry: ClaimRegistry, name: string, everyMs: number, routine: () => unknown) {
    super(registry, { kind: 'pulse', id: registry.allocateId(), name, everyMs, round: 0 });
    this.name = name;
    this.routine = bindAsyncContext(routine);
  }

  /** Skips the period if `deadlineWallMs` has passed, the slot is not owned or the previous run has not ended. */
  async runPeriod(deadlineWallMs: number): Promise<void> {
    if (this.isRoutineRunning || !this.getOwnedSlots()?.length) return;
    if (this.registry.clock.wall() >= deadlineWallMs) return;
    this.isRoutineRunning = true;
    try {
      await this.routine();
    } catch (error) {
      console.error(`Heddle: the routine of pulse "${this.name}" threw:`, error);
    }
    this.isRoutineRunning = false;
  }
}
