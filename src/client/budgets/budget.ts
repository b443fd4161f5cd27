import { bindAsyncContext } from '../../base/async-context.ts';
import { checkFunction, checkInteger, checkName, createArgumentError } from '../../base/check.ts';
import { Emitter, type Unsubscribe } from '../../base/emitter.ts';
import { createDeletedError, HeddleError, serializeFault } from '../../base/errors.ts';
import { checkBudgetUpdate } from '../../protocol/budget-spec.ts';
import type { BudgetSnapshot, BudgetUpdate } from '../../protocol/budget-types.ts';
import type { Budget } from '../../protocol/client-types.ts';
import { flattenLanes, type LaneSpec } from '../../protocol/lanes.ts';
import type { MemberPort } from '../../protocol/member-port.ts';
import type { ReservationService } from '../../protocol/reservation-request.ts';
import { createUnknownLaneError } from '../../protocol/unknown-lane.ts';
import type { FetchHost } from '../fetch/fetch-host.ts';
import { BudgetHandleClient } from './budget-handle.ts';
import type { ClientContext } from './client-context.ts';
import type { RequestTarget } from './client-request.ts';

/** Implements `Budget`. The member behind `port` decides on admission. */
export class BudgetClient extends BudgetHandleClient implements Budget {
  /** @internal */
  readonly budgetClient = this;
  /** @internal */
  readonly key = undefined;
  /** @internal */
  readonly requestTarget: RequestTarget;
  private leaseController = new AbortController();
  private lastSnapshot: BudgetSnapshot;
  private readonly genesis: string | undefined;
  private readonly snapshotEmitter = new Emitter<[BudgetSnapshot]>();
  readonly name: string;
  private readonly port: MemberPort;
  private readonly context: ClientContext;
  /** @internal */
  readonly fetchHost: FetchHost;

  constructor(name: string, port: MemberPort, context: ClientContext, fetchHost: FetchHost) {
    super();
    this.fetchHost = fetchHost;
    this.name = name;
    this.port = port;
    this.context = context;
    this.genesis = port.getBudgetGenesis(name);
    if (!this.genesis) throw createDeletedError(name);
    this.lastSnapshot = port.getBudgetSnapshot(name);
    this.requestTarget = {
      context,
      reservationService: port.getReservationService(name) as ReservationService,
      leaseSignal: this.leaseController.signal,
      isConcurrencyLimit: () => this.snapshot().spec.renewAfterMs === 0,
    };
  }

  /** Stays true if a budget of the same name is created later. @internal */
  get isDeleted(): boolean {
    return this.port.getBudgetGenesis(this.name) !== this.genesis;
  }

  advertise(lane: string, units: number): void {
    this.getOpenPort().advertise(this.name, this.checkLane(lane), checkInteger('units', units));
  }

  /** Does not throw after `leave` or deletion, because `wrapFetch` may still receive a 429 response then. @internal */
  sendPause(durationMs: number, reason: string, key: string | undefined): void {
    if (!this.context.hasLeft && !this.isDeleted) this.port.pause(this.name, durationMs, reason, key);
  }

  /** @internal */
  sendResume(key: string | undefined): void {
    this.getOpenPort().resume(this.name, key);
  }

  async update(update: BudgetUpdate): Promise<void> {
    await this.getOpenPort().changeBudget(this.name, checkBudgetUpdate(update));
  }

  async resize(units: number): Promise<void> {
    await this.getOpenPort().changeBudget(this.name, { units: checkInteger('units', units, 1) });
  }

  async reshape(lanes: LaneSpec): Promise<void> {
    await this.getOpenPort().changeBudget(this.name, { lanes: flattenLanes(lanes) });
  }

  setAutomatic(automatic: boolean): void {
    if (typeof automatic !== 'boolean') throw createArgumentError('automatic', 'true or false', automatic);
    this.getOpenPort().setAutomatic(this.name, automatic);
  }

  step(): void {
    this.getOpenPort().step(this.name);
  }

  readonly snapshot = (): BudgetSnapshot => {
    if (!this.isDeleted) this.lastSnapshot = this.port.getBudgetSnapshot(this.name);
    else if (this.lastSnapshot.fault?.code !== 'budget-deleted') {
      const fault = serializeFault(createDeletedError(this.name));
      this.lastSnapshot = { ...this.lastSnapshot, waiting: [], fault };
    }
    return this.lastSnapshot;
  };

  readonly subscribe = (listener: (snapshot: BudgetSnapshot) => void): Unsubscribe => {
    checkFunction('listener', listener);
    // The member sends a notification only for the first change after a snapshot is read.
    this.snapshot();
    return this.snapshotEmitter.on(bindAsyncContext(listener));
  };

  /** @internal */
  notifySubscribers(): void {
    if (this.snapshotEmitter.listenerCount > 0) this.snapshotEmitter.emit(this.snapshot());
  }

  /** Aborts the routines that run under a concurrency limit, because the arbiter reassigns their units. @internal */
  handleLeaseExpiry(): void {
    const expiredController = this.leaseController;
    this.leaseController = new AbortController();
    this.requestTarget.leaseSignal = this.leaseController.signal;
    // Deferred, so that abort listeners do not run inside the member's scheduling cycle.
    queueMicrotask(() => {
      if (!this.requestTarget.isConcurrencyLimit()) return;
      const message = `This member's lease on budget "${this.name}" expired, so other members can take its units.`;
      expiredController.abort(new HeddleError('lease-lost', message));
    });
  }

  /** Throws `closed` after `leave`, and `budget-deleted` after deletion. */
  private getOpenPort(): MemberPort {
    this.context.throwIfLeft();
    if (this.isDeleted) throw createDeletedError(this.name);
    return this.port;
  }

  /** Returns the normalized name of the leaf lane `lane`. @internal */
  checkLane(lane: string): string {
    const normalizedLane = checkName('lane', lane).normalize();
    if (this.isDeleted) throw createDeletedError(this.name);
    const leafLanes = this.port.getLeafLanes(this.name);
    if (!leafLanes.includes(normalizedLane)) throw createUnknownLaneError(this.name, lane, leafLanes);
    return normalizedLane;
  }
}
