import type { ArbiterReply, RequestResult } from '../protocol/arbiter-replies.ts';
import type { ArbiterRequest, OperationRequest } from '../protocol/arbiter-requests.ts';
import { getLeaseDurationMs, type HolderRequest } from '../protocol/budget-pool.ts';
import { sumScheduleUnits } from '../protocol/renewal.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';

/** An interval in which a member's lease was renewed without a gap. */
interface LeaseInterval {
  endMs: number;
}

interface MemberLease {
  /** The highest generation id and sequence number in the member's requests. */
  generationId: number;
  sequence: number;
  /** The arbiter's end of the lease, for each generation that the member may be using. */
  endMsByGeneration: Map<number, number>;
  interval: LeaseInterval;
}

/** Derives each member's lease from its messages to and from the arbiter, and checks P7. */
export class LeaseMonitor {
  /** Whether the arbiter has replied to a member after the end of its lease. */
  private hasLateRequest = false;
  private readonly leasesByMember = new Map<string, MemberLease>();
  private readonly leasedGenerationKeys = new Set<string>();
  private readonly simulation: Simulation;

  constructor(simulation: Simulation) {
    this.simulation = simulation;
    simulation.arbiterRequests.on((tab, request) => this.handleRequest(tab, request));
    simulation.arbiterReplies.on((tab, request, reply) => this.handleReply(tab, request, reply));
  }

  /** Whether any lease has ended other than by a `close` exchange. */
  get hasAnyExpiry(): boolean {
    const nowMs = this.simulation.clock.now();
    return (
      this.hasLateRequest ||
      this.leasesByMember.values().some(({ interval: { endMs } }) => endMs > 0 && endMs <= nowMs)
    );
  }

  /**
   * P7: `tab` admits work only within `leaseMs` of the last renewal that reached the arbiter. The returned object
   * tracks the first expiry of its lease after this admission.
   */
  checkAdmission(tab: Tab): Readonly<LeaseInterval> {
    const { endMsByGeneration, interval } = this.getLease(tab.id);
    const endMs = Math.max(...endMsByGeneration.values());
    this.simulation.checkInvariant(
      this.simulation.clock.now() < endMs,
      () => `P7: ${tab.id} admitted work after its lease ended at ${Math.round(endMs)} ms.`,
    );
    return interval;
  }

  hasObtainedLease(memberId: string, generationId: number): boolean {
    return this.leasedGenerationKeys.has(`${memberId} ${generationId}`);
  }

  private getLease(memberId: string): MemberLease {
    return this.leasesByMember.getOrInsertComputed(memberId, () => ({
      generationId: 0,
      sequence: 0,
      endMsByGeneration: new Map(),
      interval: { endMs: 0 },
    }));
  }

  private handleRequest(tab: Tab, request: ArbiterRequest): void {
    if (request.op !== 'sync-budget' || !request.holder) return;
    const { generationId, sequence, exchange } = request.holder;
    const lease = this.getLease(request.recoveredId ?? tab.id);
    // A join follows a revocation, so the new lease does not cover the jobs that are still open.
    if (exchange?.kind === 'join' && sequence > lease.sequence) lease.interval = { endMs: 0 };
    lease.sequence = Math.max(lease.sequence, sequence);
    lease.generationId = Math.max(lease.generationId, generationId);
    for (const id of lease.endMsByGeneration.keys())
      if (id < lease.generationId) lease.endMsByGeneration.delete(id);
  }

  private handleReply(tab: Tab, request: ArbiterRequest, { result }: ArbiterReply): void {
    if (request.op !== 'sync-budget' || !request.holder || !result) return;
    const nowMs = this.simulation.clock.now();
    const lease = this.getLease(request.recoveredId ?? tab.id);
    const { holder: reply } = result as RequestResult<'sync-budget'>;
    const hasExpired = nowMs >= lease.interval.endMs;
    this.hasLateRequest ||= hasExpired && lease.interval.endMs > 0;
    if (!reply) {
      if (!hasExpired && request.holder.sequence === lease.sequence) this.checkRevocation(tab, request);
      if (request.holder.exchange?.kind === 'close' && request.holder.sequence === lease.sequence)
        lease.interval = { endMs: 0 };
      return;
    }
    this.leasedGenerationKeys.add(`${request.recoveredId ?? tab.id} ${reply.generation.id}`);
    const durationMs = getLeaseDurationMs(reply.generation);
    if (!reply.isRenewed && Number.isFinite(durationMs)) return;
    lease.endMsByGeneration.set(reply.generation.id, nowMs + durationMs);
    if (hasExpired) lease.interval = { endMs: 0 };
    lease.interval.endMs = nowMs + durationMs;
  }

  /** P7: the arbiter revokes no units of a valid lease, unless its store has lost writes. */
  private checkRevocation(tab: Tab, request: OperationRequest<'sync-budget'>): void {
    const { summary, exchange } = request.holder as HolderRequest;
    if (exchange?.kind === 'close' || this.simulation.storeWasLost) return;
    const units =
      summary.heldUnits +
      summary.unrenewedUnits +
      (exchange ? exchange.returnedUnits + sumScheduleUnits(exchange.returnedCharges) : 0);
    this.simulation.checkInvariant(
      units === 0,
      () => `P7: the arbiter revoked ${units} units of ${request.recoveredId ?? tab.id} during its lease.`,
    );
  }
}
