import { expect, test } from 'vitest';
import { createManualClock } from '../../base/manual-clock.ts';
import { createSeededRandom } from '../../base/random.ts';
import { BudgetAccount } from '../../budget/model/account.ts';
import { type ExchangePlan, getGenerationTerms, Lease } from '../../budget/pool/lease.ts';
import { ArbiterClock } from '../../budget/renewal/arbiter-clock.ts';
import { TestRequest } from '../../budget/testing/builder.ts';
import { getLeaseDurationMs, type HolderRequest } from '../../protocol/budget-pool.ts';
import { type BudgetRoom, createBudgetRoom } from './testing/budget-room.ts';

const SEED_COUNT = Number(process.env.POOL_SEED_COUNT ?? 40);
const STEP_COUNT = 150;
const WINDOWS_MS = [0, 1000, 60_000, null];
const LEASES_MS = [2000, 10_000, null];

/** Runs `check` with each seed, and names the seed in a failure. */
function checkSeeds(check: (pickOne: <Item>(items: readonly Item[]) => Item) => void): void {
  for (let seed = 1; seed <= SEED_COUNT; seed++) {
    const random = createSeededRandom(seed);
    try {
      check((items) => items[Math.floor(random() * items.length)]);
    } catch (cause) {
      throw new Error(`Seed ${seed} failed.`, { cause });
    }
  }
}

/** A real account and `Lease`, whose requests the test delivers, duplicates and loses. */
function createMember(room: BudgetRoom, id: string) {
  const clock = { ...createManualClock(), now: () => room.nowMs, wall: () => room.nowMs };
  const account = new BudgetAccount(
    id,
    room.page,
    getGenerationTerms(room.pool),
    clock,
    new ArbiterClock(clock),
  );
  const lease = new Lease(account, room.pool);
  const member = {
    id,
    account,
    lease,
    sentRequests: [] as HolderRequest[],
    leaseEndMs: Number.NEGATIVE_INFINITY,
    /** An evicted member is stopped until the arbiter renews its lease. */
    get isRunning() {
      return lease.isHolder && room.nowMs < member.leaseEndMs;
    },
    beginExchange(plan: ExchangePlan): void {
      lease.followPool();
      if (!lease.exchange) lease.beginExchange(plan);
    },
    syncLease(isReplyLost = false): void {
      const holder = lease.createRequest();
      if (holder) member.sentRequests.push(structuredClone(holder));
      const { result } = room.syncBudget(id, { holder });
      if (isReplyLost) return;
      lease.mergePool(result.pool);
      if (!holder) return;
      if (result.holder?.isRenewed)
        member.leaseEndMs = room.nowMs + getLeaseDurationMs(result.holder.generation);
      else if (result.holder?.generation.id !== holder.generationId)
        member.leaseEndMs = Number.NEGATIVE_INFINITY;
      lease.applyReply(result.holder);
    },
    closeLease(): void {
      member.beginExchange({ returnedUnits: account.row.heldUnits, isFinal: true });
    },
  };
  return member;
}

test('no sequence of exchanges, duplicates, evictions, term changes and eras issues a unit twice or loses one', () => {
  checkSeeds((pickOne) => {
    const room = createBudgetRoom({ renewAfterMs: pickOne(WINDOWS_MS), leaseMs: pickOne(LEASES_MS) });
    const members = ['a', 'b', 'c'].map((id) => createMember(room, id));
    type Member = (typeof members)[number];
    const pickFreeUnits = ({ account }: Member) =>
      Math.min(account.row.rootBalance.availableUnits, pickOne([1, 7, 100]));
    let totalCharges = 0;
    let hasRenewed = false;
    const syncLease = (member: Member) => member.syncLease(pickOne([false, false, true]));
    const acquireUnits = (member: Member) => {
      member.beginExchange({ requestedUnits: pickOne([0, 10, 60]) });
      syncLease(member);
    };
    const changeTerms = () =>
      room.changeBudget(
        pickOne([
          { units: pickOne([20, 100, 150]) },
          { renewAfterMs: pickOne(WINDOWS_MS) },
          { leaseMs: pickOne(LEASES_MS) },
        ]),
      );
    const evictMember = (member: Member) => {
      member.leaseEndMs = Number.NEGATIVE_INFINITY;
      room.evictMember(member.id);
    };
    const actions: ((member: Member) => unknown)[] = [
      syncLease,
      syncLease,
      acquireUnits,
      acquireUnits,
      (member) =>
        member.beginExchange({
          returnedUnits: pickFreeUnits(member),
          returnsCharges: pickOne([false, true]),
        }),
      ({ id, sentRequests }) => room.syncBudget(id, { holder: pickOne(sentRequests) ?? null }),
      (member) => {
        const request = new TestRequest(member.isRunning ? pickFreeUnits(member) : 0);
        if (request.cost === 0) return;
        member.account.earmarkRequest(request, member.account.lanes.leaves.get('default').balance);
        member.account.settleRequest(request, request.cost);
        totalCharges += request.cost;
      },
      (sender) => {
        const { id, account, lease } = pickOne(members.filter((member) => member !== sender));
        if (!sender.lease.canTransfer || account.generation.id !== sender.account.generation.id) return;
        sender.account.node.transferUnits(id, pickFreeUnits(sender));
        account.ledger.mergeEntries(sender.id, sender.account.createRecord(0, undefined).record.row);
        if (lease.canTransfer && pickOne([false, true, true])) account.acceptTransfers();
      },
      () => {
        room.nowMs += pickOne([1, 300, 300, 1500, 12_000]);
        for (const { account } of members) account.renewDueCharges();
      },
      (member) =>
        pickOne([
          changeTerms,
          evictMember,
          () => member.closeLease(),
          () => room.replaceStore(room.storedTexts),
        ])(member),
    ];

    for (let step = 0; step < STEP_COUNT; step++) {
      pickOne(actions)(pickOne(members));
      const { pool } = room;
      hasRenewed ||= room.page.renewAfterMs !== null;
      const usableUnits = members
        .filter(({ isRunning }) => isRunning)
        .reduce((sum, { account: { row } }) => sum + row.heldUnits + row.unrenewedUnits, 0);
      // The units of a holder without a record are in doubt or stranded at the pool.
      const untrackedUnits = pool.renewals.reduce(
        (sum, [, , units]) => sum + units,
        pool.inDoubtUnits + pool.strandedUnits,
      );
      const issuedUnits = pool.generations.reduce((sum, { units }) => sum + units, untrackedUnits);
      expect(usableUnits).toBeLessThanOrEqual(issuedUnits);
      expect(members.filter(({ account }) => account.isStaleCopy)).toEqual([]);
    }

    for (const member of members) {
      member.syncLease();
      if (member.lease.isHolder) member.closeLease();
      member.syncLease();
    }
    const pool = room.advanceTime(1e6);
    expect(pool).toMatchObject({ holders: [], renewals: [], strandedUnits: 0, generations: [{ units: 0 }] });
    if (room.page.renewAfterMs !== null) expect(pool.freeUnits).toBe(pool.units);
    else expect(pool.spentUnits).toBeLessThanOrEqual(totalCharges);
    if (!hasRenewed) expect(pool.spentUnits + pool.inDoubtUnits).toBeGreaterThanOrEqual(totalCharges);
  });
});

test('the pages stay valid and conserve units after any schema-valid requests, and after restoring any earlier state', () => {
  checkSeeds((pickOne) => {
    const room = createBudgetRoom({ renewAfterMs: pickOne(WINDOWS_MS), leaseMs: pickOne(LEASES_MS) });
    const states = [];
    const memberIds = ['a', 'b', 'c'];
    const pickUint = () => pickOne([0, 0, 0, 1, 2, 30, Number.MAX_SAFE_INTEGER]);
    const pickList = (createItem) => Array.from({ length: pickOne([0, 0, 1, 3]) }, createItem);
    const pickSummary = () => ({
      chargedUnits: pickUint(),
      sentUnits: pickUint(),
      heldUnits: pickUint(),
      unrenewedUnits: pickUint(),
    });
    const sendExchange = () => {
      const memberId = pickOne(memberIds);
      const record = room.pool.holders.find(({ id }) => id === memberId);
      const exchange = {
        kind: record ? pickOne(['join', 'update', 'update', 'report', 'report', 'close']) : 'join',
        requestedUnits: pickUint(),
        returnedUnits: pickOne([0, 0, pickUint()]),
        returnedCharges: pickList(() => [pickUint(), pickOne([0, 1, 1, pickUint()]), pickUint()]),
        peers: pickList(() => [pickOne(memberIds), pickSummary()]),
        legacyTotals: pickOne([
          undefined,
          { burnedUnits: pickUint(), departedCharges: pickUint(), mintQuotas: [], transfers: [] },
        ]),
      };
      const generationId = record?.generationId ?? pickOne(room.pool.generations).id;
      const sequence = pickOne([(record?.sequence ?? 0) + 1, (record?.sequence ?? 0) + 1, pickUint()]);
      room.syncBudget(memberId, {
        holder: {
          generationId,
          sequence,
          summary: pickSummary(),
          exchange: pickOne([exchange, exchange, null]),
        },
      });
    };
    const restoreState = () => {
      room.replaceStore();
      expect(room.sendRequest({ op: 'restore-budget', state: pickOne(states) })).toHaveProperty('result');
    };
    const changeTerms = () =>
      room.changeBudget({ [pickOne(['units', 'renewAfterMs', 'leaseMs'])]: pickOne([null, pickUint()]) });
    const rareActions = [restoreState, changeTerms, changeTerms, () => room.evictMember(pickOne(memberIds))];
    const actions = [
      sendExchange,
      sendExchange,
      sendExchange,
      () => room.advanceTime(pickOne([0.5, 1500, 12_000])),
      () => pickOne(rareActions)(),
    ];
    for (let step = 0; step < STEP_COUNT; step++) {
      states.push({ page: room.page, pool: room.pool });
      pickOne(actions)();
    }
  });
});
