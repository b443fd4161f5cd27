import { vi } from 'vitest';
import { createInternalError } from '../../base/internal-error.ts';
import { createManualClock } from '../../base/manual-clock.ts';
import { createBudgetPage } from '../../protocol/budget-page.ts';
import { type BudgetPool, createPool, getCurrentGeneration } from '../../protocol/budget-pool.ts';
import { ReservationRequest } from '../../protocol/reservation-request.ts';
import { HEARTBEAT_DEFAULTS } from '../../replication/failure-detector.ts';
import { PeerMultiplexer } from '../../replication/peer-multiplexer.ts';
import { createMemoryNetwork } from '../../seam/memory.ts';
import { AdmissionController } from '../admission/admission-controller.ts';
import { Pause } from '../admission/pause.ts';
import { Allocator } from '../allocation/allocator.ts';
import { Rebalancer } from '../allocation/rebalancer.ts';
import { Slack } from '../allocation/slack.ts';
import { DemandPredictor } from '../demand/demand-predictor.ts';
import { DemandTree, type LaneDemand } from '../demand/demand-tree.ts';
import { LocalDemand } from '../demand/local-demand.ts';
import { type Holder, RemoteState } from '../demand/remote-state.ts';
import { Ceiling } from '../durability/ceiling.ts';
import { Publisher } from '../durability/publisher.ts';
import { WriteAhead } from '../durability/write-ahead.ts';
import { BudgetAccount } from '../model/account.ts';
import type { Lane } from '../model/lane-tree.ts';
import type { BudgetStatus } from '../model/status.ts';
import { DEFAULT_TUNING } from '../model/tuning.ts';
import { getGenerationTerms, Lease } from '../pool/lease.ts';
import { ArbiterClock } from '../renewal/arbiter-clock.ts';
import { RenewalQueue } from '../renewal/renewal-queue.ts';

export const IDLE_STATUS: BudgetStatus = { gives: true, takes: true, earmarked: 0, doubted: 0, lanes: [] };

export class TestRequest extends ReservationRequest {
  /** `admitted`, or the error code of a rejection, for each callback. A rejection without an error is null. */
  readonly outcomes: (string | null)[] = [];

  constructor(cost = 1, { lane = 'a', maxWaitMs = Number.POSITIVE_INFINITY as number | null } = {}) {
    super(lane, cost, maxWaitMs);
  }

  admit(): void {
    this.outcomes.push('admitted');
  }

  reject(error: { code: string } | null): void {
    this.outcomes.push(error?.code ?? null);
  }
}

export function listLaneWeights(lanes: Record<string, number>) {
  return Object.entries(lanes).map(([lane, weight]) => ({ lane, weight }));
}

export function createRenewalQueue(renewAfterMs: number): RenewalQueue {
  return new RenewalQueue(renewAfterMs);
}

/**
 * Creates the account of `peerId`, which has acquired `heldUnits` from the pool, with a factory for each component
 * that uses it. Hosts are mocks. `lanes` maps lane names to weights, with parents before their children.
 */
export function buildBudget({
  units = 100,
  renewAfterMs = null as number | null,
  lanes = { a: 1, b: 1 } as Record<string, number>,
  leaseMs = null as number | null,
  peerId = 'self',
  heldUnits = peerId === 'self' ? units : 0,
} = {}) {
  let wallOffsetMs = 0;
  const manualClock = createManualClock();
  const clock = { ...manualClock, wall: () => manualClock.now() + wallOffsetMs };
  const tuning = DEFAULT_TUNING;
  const arbiterClock = new ArbiterClock(clock);
  const page = createBudgetPage({ units, renewAfterMs, leaseMs, lanes: listLaneWeights(lanes) }, 'genesis');
  const pool = createPool(page, 1);
  pool.freeUnits -= heldUnits;
  getCurrentGeneration(pool).units = heldUnits;
  const createAccount = () => new BudgetAccount(peerId, page, getGenerationTerms(pool), clock, arbiterClock);
  const account = createAccount();
  account.acceptPoolUnits(heldUnits);
  const multiplexer = new PeerMultiplexer({
    seam: createMemoryNetwork({ clock, seed: 1 }).join(peerId),
    clock,
    epoch: 1,
    heartbeat: HEARTBEAT_DEFAULTS,
    onError(error) {
      throw error;
    },
  });
  const getLane = (name: string) => account.lanes.lanesByName.get(name) as Lane;
  const createLease = () => Object.assign(new Lease(account, pool), { isHolder: heldUnits > 0 });
  const createLocalDemand = () => new LocalDemand(account, tuning);
  const createRebalancerHost = () => ({
    canTransfer: () => true,
    onTransfer: vi.fn(),
    scheduleCycle: vi.fn(),
  });

  function earmarkUnits(cost: number, lane = 'a'): TestRequest {
    const request = new TestRequest(cost, { lane });
    account.earmarkRequest(request, getLane(lane).balance);
    return request;
  }

  function createPublisher() {
    const channel = { start: vi.fn(), stop: vi.fn(), writeChanges: vi.fn(), pushChanges: vi.fn() };
    return { channel, publisher: new Publisher(channel as never, multiplexer, tuning) };
  }

  return {
    clock,
    tuning,
    arbiterClock,
    page,
    pool,
    account,
    multiplexer,
    getLane,
    earmarkUnits,
    createAccount,
    createLocalDemand,
    createPublisher,
    createLease,
    /** Gives `lease` a later version of the pool, with `fields`. */
    updatePool(lease: Lease, fields: Partial<BudgetPool>): void {
      lease.mergePool({ ...lease.pool, version: lease.pool.version + 1, ...fields });
    },
    /** The `generations` of a pool in which generation 2 has superseded the account's. */
    listSupersedingGenerations: () => [
      ...pool.generations,
      { ...getCurrentGeneration(pool), id: 2, units: 0 },
    ],
    createPause: () => new Pause(clock),
    createCeiling: () => new Ceiling(account, tuning),
    createSlack: () => new Slack(account, tuning),
    createPredictor: () => new DemandPredictor(renewAfterMs as number, tuning),
    /** Moves the wall clock without the monotonic clock. A positive step models a device sleep. */
    stepWallClock(stepMs: number): void {
      wallOffsetMs += stepMs;
    },
    chargeUnits(cost: number, lane = 'a'): void {
      account.settleRequest(earmarkUnits(cost, lane), cost);
    },
    /** By default, a backlog of 1000 requests of cost 1 from a member that has received no service. */
    createDemand(demandPeerId: string, lane: string, overrides: Partial<LaneDemand> = {}): LaneDemand {
      const backlog = { nextShortfall: 1, requestCount: 1000, units: 1000, service: 0, unitsInUse: 0 };
      return { peerId: demandPeerId, lane: getLane(lane), ...backlog, ...overrides };
    },
    /** Each key of `freeUnitsByPeerId` is a reachable participant. */
    createRemoteState(
      freeUnitsByPeerId: Record<string, number> = {},
      demands: LaneDemand[] = [],
    ): RemoteState {
      const holders = Object.entries(freeUnitsByPeerId).map(
        ([id, freeUnits]): Holder => ({ id, freeUnits, isParticipant: true }),
      );
      return Object.assign(new RemoteState(account, multiplexer, new Map(), 'api'), {
        holders,
        demands,
        demandTree: new DemandTree(demands),
        reachableUnits: holders.reduce((sum, { freeUnits }) => sum + freeUnits, 0),
      });
    },
    createRebalancer() {
      const host = createRebalancerHost();
      return { host, rebalancer: new Rebalancer(account, clock, tuning, host) };
    },
    createWriteAhead() {
      const { channel, publisher } = createPublisher();
      const requestCommit = vi.fn();
      const writeAhead = new WriteAhead(account, publisher, clock, tuning, requestCommit);
      return { channel, requestCommit, writeAhead };
    },
    createAllocator() {
      const localDemand = createLocalDemand();
      const grantedRequests: ReservationRequest[] = [];
      const allocator = new Allocator(account, localDemand, clock, tuning, {
        ...createRebalancerHost(),
        pool: { freeUnits: 0, reachableUnits: 0, otherShardUnits: 0, getReachableIssuedUnits: () => 0 },
        getPublishDelayMs: () => 40,
        grantRequest(request, lane) {
          lane.queue.removeRequest(request);
          account.earmarkRequest(request, lane.balance);
          grantedRequests.push(request);
        },
      });
      function enqueueRequests(lane: string, count: number, cost = 1): void {
        for (let index = 0; index < count; index++)
          getLane(lane).queue.addRequest(new TestRequest(cost, { lane }));
        localDemand.activateLane(getLane(lane));
      }
      return { allocator, localDemand, grantedRequests, enqueueRequests };
    },
    createAdmission() {
      const ceiling = new Ceiling(account, tuning);
      const host = {
        canAdmitImmediately: vi.fn(() => true),
        getTryTimeoutMs: vi.fn(() => 0),
        describeWait: () => ({ reason: 'no-units' }),
        runCycle: vi.fn(),
        requestWrite: vi.fn(),
        onEnqueued: vi.fn(),
        onChange: vi.fn(),
        onJobCompleted: vi.fn(),
        onInternalError: vi.fn(createInternalError),
      };
      const admission = new AdmissionController('api', account, ceiling, clock, host);
      admission.setSuspended(false);
      function submitRequest(...parameters: ConstructorParameters<typeof TestRequest>): TestRequest {
        const request = new TestRequest(...parameters);
        admission.submitRequest(request);
        return request;
      }
      /** Returns the function that completes the write. */
      function startWrite(): () => void {
        const proposal = ceiling.proposeLimit(clock.now(), false, false);
        const admitRequests = admission.beginCommit();
        return () => {
          ceiling.markStored(proposal);
          admitRequests();
        };
      }
      return { admission, host, submitRequest, startWrite };
    },
  };
}
