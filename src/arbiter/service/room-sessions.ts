import * as v from 'valibot';
import { DeadlineTimer } from '../../base/clock.ts';
import { serializeFault } from '../../base/errors.ts';
import type {
  ArbiterReply,
  LeaseStatus,
  RequestOutcome,
  RequestResult,
} from '../../protocol/arbiter-replies.ts';
import { type ArbiterRequest, ArbiterRequestSchema } from '../../protocol/arbiter-requests.ts';
import type { ArbiterSession } from '../../seam/seam.ts';
import { listKeyNotifications } from './keys.ts';
import { listPoolUpdates, type PoolUpdate } from './pool-updates.ts';
import { applyRequest } from './requests.ts';
import { type RoomContext, RoomState } from './room-state.ts';
import { buildOverview, getAffectedMembers, listClaimStatuses } from './status.ts';
import { isPermanentError } from './store.ts';
import { getRegister, getStoreTimeMs, type RoomTransaction } from './transaction.ts';

/** Limit on a session's uncommitted requests. Further requests are dropped, and the member retries them. */
const PENDING_REQUESTS_MAX = 256;
const OVERVIEW_INTERVAL_MS = 100;

type PoolEntry = NonNullable<ArbiterReply['pools']>[number];

interface Session {
  memberId: string;
  send(reply: ArbiterReply): void;
  /** The ids of its uncommitted requests. */
  pendingIds: Set<number>;
  /** The current transaction will reply to a sync of this session, so no separate status is sent. */
  isSyncPending: boolean;
  /** Fields of the last committed sync. A session receives no status for an era in which it has not synced. */
  lastSync?: { era: string; epoch: number; id: number; beat: number; watch: boolean };
  /** The last status sent, serialized, to suppress duplicates. */
  lastSentStatus: string;
  /** For each budget that the member has open, the shard whose pool it follows. */
  shardIdByBudget: Map<string, number>;
}

function recordShard(
  { shardIdByBudget }: Session,
  name: string,
  outcome: ReturnType<typeof applyRequest>,
): void {
  if (typeof outcome === 'object' && 'result' in outcome)
    shardIdByBudget.set(name, (outcome.result as RequestResult<'sync-budget'>).room?.shardId ?? 0);
}

function isRecipient(
  { memberId, shardIdByBudget }: Session,
  { name, pool, recipientIds }: PoolUpdate,
): boolean {
  return (
    !pool.shard || (pool.shard.id === shardIdByBudget.get(name) && (recipientIds?.has(memberId) ?? true))
  );
}

/** The sessions of one room. Submits their requests, and sends each member the status of its claims. */
export class RoomSessions {
  readonly state: RoomState;
  private readonly sessions = new Set<Session>();
  private readonly overviewTimer: DeadlineTimer;
  private readonly context: RoomContext & { onMalformed(): void };
  private readonly onUnused: () => void;

  constructor(roomId: string, context: RoomContext & { onMalformed(): void }, onUnused: () => void) {
    this.context = context;
    this.onUnused = onUnused;
    this.state = new RoomState(roomId, context, {
      onChange: (transaction, includesAllPages) => this.handleChange(transaction, includesAllPages),
      onIdle: () => this.notifyIfUnused(),
    });
    this.overviewTimer = new DeadlineTimer(context.clock, () =>
      this.state.submitJob({
        run() {},
        onCommit: (transaction) => this.sendOverviews(transaction),
        onError() {},
      }),
    );
  }

  get isUnused(): boolean {
    return this.sessions.size === 0 && !this.state.isBusy;
  }

  connect(memberId: string, send: (message: unknown) => void): ArbiterSession {
    const session: Session = {
      memberId,
      send,
      pendingIds: new Set(),
      isSyncPending: false,
      lastSentStatus: '',
      shardIdByBudget: new Map(),
    };
    this.sessions.add(session);
    return {
      receive: (message) => {
        if (!this.sessions.has(session) || session.pendingIds.size >= PENDING_REQUESTS_MAX) return;
        const request = v.safeParse(ArbiterRequestSchema, message, { abortEarly: true });
        if (request.success) this.submitRequest(session, request.output);
        else this.context.onMalformed();
      },
      close: () => {
        if (this.sessions.delete(session)) this.notifyIfUnused();
      },
    };
  }

  close(): void {
    this.sessions.clear();
    this.overviewTimer.stop();
    this.state.close();
  }

  private notifyIfUnused(): void {
    if (this.isUnused) this.onUnused();
  }

  private submitRequest(session: Session, request: ArbiterRequest): void {
    const { epoch, id } = request;
    let outcome: ReturnType<typeof applyRequest>;
    // A retransmission would only add to the backlog that has delayed the reply.
    if (session.pendingIds.has(id)) return;
    session.pendingIds.add(id);
    this.state.submitJob({
      run: (transaction) => {
        outcome = applyRequest(transaction, session.memberId, request);
        session.isSyncPending ||= outcome === 'status';
        if (request.op === 'sync-budget' && request.recoveredId === null)
          recordShard(session, request.name, outcome);
      },
      onCommit: (transaction) => {
        session.pendingIds.delete(id);
        session.isSyncPending = false;
        if (outcome === undefined) return;
        if (outcome !== 'status') this.sendReply(session, epoch, id, getStoreTimeMs(transaction), outcome);
        else if (request.op === 'sync') {
          const previousSync = session.lastSync;
          const isOutdated =
            previousSync &&
            (epoch < previousSync.epoch || (epoch === previousSync.epoch && id < previousSync.id));
          if (!isOutdated)
            session.lastSync = {
              era: transaction.eraId,
              epoch,
              id,
              beat: request.beat,
              watch: request.watch,
            };
          this.sendStatus(transaction, session, isOutdated ? null : id, !isOutdated && request.watch);
        }
      },
      onError: (error) => {
        session.pendingIds.delete(id);
        session.isSyncPending = false;
        // A transient store error gets no reply, so the member retries the request.
        if (isPermanentError(error)) {
          this.sendReply(session, epoch, id, this.context.store.now(), { fault: serializeFault(error) });
        }
      },
    });
  }

  private sendReply(
    session: Session,
    epoch: number,
    id: number | null,
    nowMs: number,
    outcome: RequestOutcome,
  ): void {
    if (this.sessions.has(session)) session.send({ epoch, id, nowMs, ...outcome });
  }

  private handleChange(transaction: RoomTransaction, includesAllPages: boolean): void {
    const { register, lock, slots, election, meter } = transaction.pages;
    const affectsAllMembers = includesAllPages || register.originals.size > 0;
    const affectedMembers = getAffectedMembers(transaction);
    const affectsOverview =
      lock.originals.size + slots.originals.size + election.originals.size + meter.originals.size > 0;
    const poolUpdates = listPoolUpdates(transaction.pages);
    const keysByMember = listKeyNotifications(transaction.pages);
    for (const session of this.sessions) {
      const keys = keysByMember.get(session.memberId);
      if (keys && session.lastSync)
        session.send({ epoch: session.lastSync.epoch, id: null, nowMs: getStoreTimeMs(transaction), keys });
      const pools = poolUpdates.flatMap((update) =>
        isRecipient(session, update) ? [[update.name, update.genesis, update.pool] satisfies PoolEntry] : [],
      );
      if (pools.length > 0 && session.lastSync)
        session.send({ epoch: session.lastSync.epoch, id: null, nowMs: getStoreTimeMs(transaction), pools });
      if (!session.isSyncPending && (affectsAllMembers || affectedMembers.has(session.memberId)))
        this.sendStatus(transaction, session, null, false);
      if (affectsOverview && session.lastSync?.watch) this.overviewTimer.scheduleWithin(OVERVIEW_INTERVAL_MS);
    }
  }

  private sendOverviews(transaction: RoomTransaction): void {
    for (const session of this.sessions)
      if (session.lastSync?.watch) this.sendStatus(transaction, session, null, true);
  }

  private sendStatus(
    transaction: RoomTransaction,
    session: Session,
    id: number | null,
    includesOverview: boolean,
  ): void {
    const { lastSync, memberId } = session;
    if (lastSync?.era !== transaction.eraId) return;
    const storedLease = transaction.pages.lease.get(memberId);
    const lease = storedLease?.epoch === lastSync.epoch ? storedLease : undefined;
    const claimStatuses = lease ? listClaimStatuses(transaction, memberId, lease) : [];
    const { floor, budgetChanges } = getRegister(transaction);
    const serializedStatus = budgetChanges + JSON.stringify(claimStatuses);
    if (id === null && !includesOverview && serializedStatus === session.lastSentStatus) return;
    session.lastSentStatus = serializedStatus;
    const status: LeaseStatus = {
      era: transaction.eraId,
      revision: transaction.revision,
      beat: lease?.beat ?? lastSync.beat,
      standings: claimStatuses,
      floor,
      budgets: budgetChanges,
    };
    if (includesOverview) status.overview = buildOverview(transaction);
    this.sendReply(session, lastSync.epoch, id, getStoreTimeMs(transaction), { result: status });
  }
}
