import { describe, expect, test } from 'vitest';
import { getCurrentGeneration, LEGACY_GENERATION_ID } from '../../protocol/budget-pool.ts';
import { createTerms } from './testing/budget-calls.ts';
import { type BudgetRoom, createBudgetRoom, EMPTY_SUMMARY } from './testing/budget-room.ts';

const RATE_LIMIT = { renewAfterMs: 1000, leaseMs: 10_000 };
const DAILY_LIMIT = { renewAfterMs: 86_400_000, leaseMs: 10_000 };
const FIXED_TOTAL = { renewAfterMs: null, leaseMs: 10_000 };
const MAX_INTEGER = Number.MAX_SAFE_INTEGER;

const listGenerationUnits = ({ pool }: BudgetRoom) => pool.generations.map(({ units }) => units);
const getGenerationId = ({ pool }: BudgetRoom) => getCurrentGeneration(pool).id;

/**
 * `unresponsiveHolder` holds 30 units, and its lease has just ended. `liveHolder` holds 20 and has not reported.
 */
function createRoomAfterExpiry(terms: object = RATE_LIMIT) {
  const room = createBudgetRoom(terms);
  const [unresponsiveHolder, liveHolder] = [room.joinHolder('silent', 30), room.joinHolder('live', 20)];
  room.advanceTime(9_999);
  liveHolder.renewLease();
  room.advanceTime(1);
  return { room, unresponsiveHolder, liveHolder };
}

describe('exchanges', () => {
  test('a member acquires at most the free units, and a retransmission receives the same grant', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    room.joinHolder('a', 70);
    const holder = room.joinHolder('b', 70);
    expect(holder.resendRequest()).toMatchObject({ grantedUnits: 30, isRenewed: true });
    expect([room.pool.freeUnits, listGenerationUnits(room)]).toEqual([0, [100]]);
  });

  test('a delayed duplicate of an earlier exchange changes nothing', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    const holder = room.joinHolder('a', 50);
    holder.sendExchange('update', { returnedUnits: 10 });
    const earlierRequest = holder.lastRequest;
    holder.sendExchange('update', { requestedUnits: 5 });
    const { pool } = room;
    holder.resendRequest(earlierRequest);
    expect(room.pool).toEqual(pool);
  });

  test('returned charges renew when they are due, and a fixed total keeps them as spent or in doubt', () => {
    const [rateLimitRoom, fixedTotalRoom] = [RATE_LIMIT, FIXED_TOTAL].map((terms) => {
      const room = createBudgetRoom(terms);
      room.joinHolder('a', 40).sendExchange('update', { returnedCharges: [[400, 40, 5]] });
      return room;
    });
    expect([rateLimitRoom.advanceTime(399).freeUnits, rateLimitRoom.advanceTime(1).freeUnits]).toEqual([
      60, 100,
    ]);
    expect(fixedTotalRoom.advanceTime(1e9)).toMatchObject({
      freeUnits: 60,
      spentUnits: 35,
      inDoubtUnits: 5,
    });
  });

  test('the renewal queue is bounded, and merging never renews a charge early', () => {
    const room = createBudgetRoom({ ...RATE_LIMIT, units: 500 });
    const returnedCharges = Array.from({ length: 500 }, (_, index) => [index + 1, 1, 0]);
    room.joinHolder('a', 500).sendExchange('update', { returnedCharges });
    expect(room.pool.renewals).toHaveLength(48);
    for (let elapsedMs = 10; elapsedMs <= 500; elapsedMs += 10)
      expect(room.advanceTime(10).freeUnits).toBeLessThanOrEqual(elapsedMs);
    expect(room.pool.freeUnits).toBe(500);
  });

  test('the last member’s close returns every unit, and a duplicate of its join then acquires none', () => {
    const room = createBudgetRoom(FIXED_TOTAL);
    const holder = room.joinHolder('a', 40);
    const joinRequest = holder.lastRequest;
    expect(holder.sendExchange('close', { returnedUnits: 40 })).toBeNull();
    expect(holder.resendRequest(joinRequest)).toBeNull();
    expect(room.pool).toMatchObject({ freeUnits: 100, holders: [], generations: { length: 1 } });
  });

  test('a renewal does not change the pool’s version', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    const holder = room.joinHolder('a', 40);
    const { version } = room.advanceTime(500);
    holder.renewLease();
    expect(room.pool).toMatchObject({ version, holders: [{ renewedAtMs: room.nowMs }] });
  });

  test('a member that returns more units than its generation has is revoked', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    expect(room.joinHolder('a', 40).sendExchange('update', { returnedUnits: 41 })).toBeNull();
    expect([room.advanceTime(10_999).freeUnits, room.advanceTime(1).freeUnits]).toEqual([60, 100]);
  });

  test('a returned charge is due within one window, and at most all of it is in doubt', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    room.joinHolder('a', 40).sendExchange('update', { returnedCharges: [[MAX_INTEGER, 40, MAX_INTEGER]] });
    expect(room.pool.renewals).toEqual([[room.nowMs + 1000, 40, 40]]);
  });

  test('a grant cannot overflow the holder’s summary', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    const reply = room
      .createHolder('a')
      .sendExchange('join', { requestedUnits: 5 }, { heldUnits: MAX_INTEGER });
    expect(reply?.grantedUnits).toBe(5);
  });
});

describe('generations', () => {
  test('an expiry opens a generation, and the previous one neither renews a lease nor grants units', () => {
    const { room, liveHolder } = createRoomAfterExpiry();
    expect(listGenerationUnits(room)).toEqual([50, 0]);
    expect(liveHolder.renewLease()).toMatchObject({ isRenewed: false });
    expect(liveHolder.sendExchange('update', { requestedUnits: 5 })).toMatchObject({ grantedUnits: 0 });
  });

  test('a report moves its balance, and the rest is released one window after the last lease ends', () => {
    const { room, liveHolder } = createRoomAfterExpiry();
    const reply = liveHolder.sendExchange('report', {}, { heldUnits: 15, unrenewedUnits: 5 });
    expect(reply).toMatchObject({ isRenewed: true, generation: { id: getGenerationId(room) } });
    liveHolder.resendRequest();
    expect(listGenerationUnits(room)).toEqual([30, 20]);
    expect(room.advanceTime(999).freeUnits).toBe(50);
    expect(room.advanceTime(1)).toMatchObject({
      freeUnits: 80,
      reclaimedUnits: 30,
      holders: [{ id: 'live' }],
    });
  });

  test.each([RATE_LIMIT, DAILY_LIMIT, FIXED_TOTAL])(
    'with renewAfterMs $renewAfterMs, units in flight are released as soon as every holder has reported',
    (terms) => {
      const { room, unresponsiveHolder, liveHolder } = createRoomAfterExpiry(terms);
      liveHolder.sendExchange('report', {}, { heldUnits: 12 });
      expect(room.pool.freeUnits).toBe(50);
      unresponsiveHolder.sendExchange('report', {}, { heldUnits: 30 });
      expect([room.pool.freeUnits, listGenerationUnits(room)]).toEqual([58, [42]]);
    },
  );

  test.each([
    ['a daily limit within its window', DAILY_LIMIT, 86_399_999, true],
    ['a daily limit after its window', DAILY_LIMIT, 86_400_000, false],
    ['a fixed total', FIXED_TOTAL, 1e12, true],
  ])('a late report in %s is accepted: %j, %i ms, %s', (_, terms, delayMs, isAccepted) => {
    const { room, unresponsiveHolder, liveHolder } = createRoomAfterExpiry(terms);
    liveHolder.sendExchange('close', { returnedUnits: 20 });
    room.advanceTime(delayMs);
    expect(unresponsiveHolder.sendExchange('report', {}, { heldUnits: 30 }) !== null).toBe(isAccepted);
    expect(room.pool.freeUnits).toBe(isAccepted ? 70 : 100);
  });

  test('a revoked member joins again', () => {
    const { room, unresponsiveHolder } = createRoomAfterExpiry();
    room.advanceTime(20_000);
    expect(unresponsiveHolder.sendExchange('report', {}, { heldUnits: 30 })).toBeNull();
    expect(unresponsiveHolder.sendExchange('join', { requestedUnits: 100 })).toMatchObject({
      grantedUnits: 100,
    });
  });

  test('no lease expires before expiryAllowedAtMs, since the clock may have stepped while the arbiter was down', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    const [first, second] = ['first', 'second', 'silent'].map((id) => room.joinHolder(id, 30));
    room.nowMs += 3_600_000;
    room.expiryAllowedAtMs = room.nowMs + 3000;
    for (const holder of [first, second]) expect(holder.renewLease()).toMatchObject({ isRenewed: true });
    room.advanceTime(3000);
    for (const holder of [first, second]) holder.sendExchange('report', {}, { heldUnits: 30 });
    expect(room.pool).toMatchObject({ freeUnits: 40, reclaimedUnits: 30 });
  });

  test('a departure before expiryAllowedAtMs releases no units of the other holders', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    const [leavingHolder] = ['leaving', 'live'].map((id) => room.joinHolder(id, 30));
    room.nowMs += 3_600_000;
    room.expiryAllowedAtMs = room.nowMs + 3000;
    leavingHolder.sendExchange('close', { returnedUnits: 30 });
    room.advanceTime(1000);
    expect(room.pool).toMatchObject({ freeUnits: 70, reclaimedUnits: 0 });
  });

  test('departures open at most one generation each second', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    const liveHolder = room.joinHolder('live', 1);
    const generationIds = new Set();
    for (let index = 0; index < 50; index++) {
      room.joinHolder(`m${index}`, 1).sendExchange('close', { returnedUnits: 1 });
      if (!liveHolder.renewLease()?.isRenewed) liveHolder.sendExchange('report', {}, { heldUnits: 1 });
      generationIds.add(getGenerationId(room));
      room.advanceTime(100);
    }
    expect(generationIds.size).toBe(5);
  });

  test('a reporter keeps its longer previous lease until it confirms the new generation', () => {
    const getReleaseDelayMs = (isConfirmed: boolean) => {
      const room = createBudgetRoom(RATE_LIMIT);
      const holder = room.joinHolder('a', 40);
      room.changeBudget({ leaseMs: 2000 });
      holder.sendExchange('report', {}, { heldUnits: 40 });
      if (isConfirmed) holder.renewLease();
      let delayMs = 1000;
      while (room.advanceTime(1000).freeUnits < 100) delayMs += 1000;
      return delayMs;
    };
    expect([true, false].map(getReleaseDelayMs)).toEqual([3000, 11_000]);
  });

  test.each([RATE_LIMIT, DAILY_LIMIT, FIXED_TOTAL])(
    'with renewAfterMs $renewAfterMs, the pool’s size is bounded after 150 disappearances',
    (terms) => {
      const room = createBudgetRoom({ ...terms, units: 1000 });
      for (let index = 0; index < 150; index++) {
        room.joinHolder(`m${index}`, 1);
        room.advanceTime(10_000);
      }
      const { holders, generations, freeUnits } = room.advanceTime(1000);
      expect(Math.max(holders.length, generations.length)).toBeLessThanOrEqual(65);
      expect(freeUnits).toBe(terms === RATE_LIMIT ? 1000 : 850);
      expect(room.advanceTime(2 * 86_400_000).freeUnits).toBe(terms === FIXED_TOTAL ? 850 : 1000);
    },
  );
});

describe('eviction', () => {
  test('an infinite lease ends only by eviction, and its units return one window later', () => {
    const room = createBudgetRoom({ ...RATE_LIMIT, leaseMs: null });
    room.joinHolder('a', 40);
    expect(room.advanceTime(1e12).freeUnits).toBe(60);
    expect([room.evictMember('a'), room.evictMember('unknown')]).toEqual([
      { result: true },
      { result: false },
    ]);
    expect([room.advanceTime(999).freeUnits, room.advanceTime(1).freeUnits]).toEqual([60, 100]);
  });

  test('in a fixed total, the known charges become spent and the other units in doubt', () => {
    const room = createBudgetRoom(FIXED_TOTAL);
    room
      .joinHolder('a', 40)
      .sendExchange('update', {}, { chargedUnits: 15, unrenewedUnits: 15, heldUnits: 25 });
    room.evictMember('a');
    expect(room.pool).toMatchObject({ freeUnits: 60, spentUnits: 15, inDoubtUnits: 25 });
  });

  test('evicting a member whose lease has already ended does not postpone the release', () => {
    const room = createBudgetRoom(DAILY_LIMIT);
    room.joinHolder('a', 40);
    room.advanceTime(10_000 + 86_399_000);
    room.evictMember('a');
    expect([room.advanceTime(999).freeUnits, room.advanceTime(1).freeUnits]).toEqual([60, 100]);
  });
});

describe('changed terms', () => {
  test('after a shrink, nothing is granted until returns have repaid the debt', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    const [a, b] = [room.joinHolder('a', 80), room.joinHolder('b', 0)];
    room.changeBudget({ units: 50 });
    expect(b.sendExchange('update', { requestedUnits: 10 })?.grantedUnits).toBe(0);
    a.sendExchange('update', { returnedUnits: 34 });
    expect(b.sendExchange('update', { requestedUnits: 10 })?.grantedUnits).toBe(4);
  });

  test.each([
    [1000, 5000, 4400],
    [1000, 700, 100],
    [null, 5000, 5000],
  ])('when renewAfterMs changes from %s to %i, a returned charge renews after %i ms', (from, to, delayMs) => {
    const room = createBudgetRoom({ ...RATE_LIMIT, renewAfterMs: from });
    room.joinHolder('a', 40).sendExchange('close', { returnedCharges: [[400, 40, 0]] });
    room.changeBudget({ renewAfterMs: to });
    expect([room.advanceTime(delayMs - 1).freeUnits, room.advanceTime(1).freeUnits]).toEqual([60, 100]);
  });

  test('a change to a fixed total spends only the charges that have not renewed', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    const returnedCharges = [
      [100, 30, 0],
      [900, 10, 0],
    ];
    room.joinHolder('a', 40).sendExchange('close', { returnedCharges });
    room.nowMs += 500;
    room.changeBudget({ renewAfterMs: null });
    expect(room.pool).toMatchObject({ freeUnits: 90, spentUnits: 10 });
  });

  test('a change to a fixed total first reclaims the leases that expired while the room was idle', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    room.joinHolder('a', 40);
    room.nowMs += 11_000;
    room.changeBudget({ renewAfterMs: null });
    expect(room.pool).toMatchObject({ freeUnits: 100, inDoubtUnits: 0 });
  });
});

describe('a lost store', () => {
  const copyState = ({ page, pool }: BudgetRoom) => ({ page, pool });

  test('the newest restored pool is used, with every lease just renewed, in a new generation', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    const staleState = copyState(room);
    room.joinHolder('a', 40);
    const state = copyState(room);
    room.nowMs += 60_000;
    room.replaceStore();
    for (const restoredState of [staleState, state, staleState])
      room.sendRequest({ op: 'restore-budget', state: restoredState });
    expect(room.advanceTime(0).version).toBeGreaterThan(state.pool.version);
    expect(listGenerationUnits(room)).toEqual([40, 0]);
    expect([room.advanceTime(10_999).freeUnits, room.advanceTime(1).freeUnits]).toEqual([60, 100]);
  });

  test('a member that is ahead of the restored pool is revoked, and cannot replace that pool', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    const holder = room.joinHolder('a', 10);
    const backup = new Map(room.storedTexts);
    holder.sendExchange('update', { requestedUnits: 30 });
    const state = copyState(room);
    room.replaceStore(backup);
    room.advanceTime(0);
    room.sendRequest({ op: 'restore-budget', state });
    expect(holder.renewLease()).toBeNull();
    expect(room.pool).toMatchObject({ freeUnits: 90, holders: [] });
  });

  test('a restored pool that names the current era is also treated as incomplete', () => {
    const room = createBudgetRoom(RATE_LIMIT);
    room.joinHolder('a', 40);
    const state = copyState(room);
    room.replaceStore();
    room.nowMs += 60_000;
    room.sendRequest({
      op: 'restore-budget',
      state: { ...state, pool: { ...state.pool, eraId: room.eraId } },
    });
    expect(room.advanceTime(0).freeUnits).toBe(60);
  });

  test.each([
    ['parts that do not sum to its units', { freeUnits: 61 }],
    [
      'a holder of an unknown generation',
      { generations: [{ id: 5, ...RATE_LIMIT, units: 40, untrackedRenewalAtMs: null }] },
    ],
    ['a version that cannot be incremented', { version: MAX_INTEGER }],
    ['no generation', { generations: [] }],
    ['an empty renewal', { renewals: [[1, 0, 0]] }],
    ['a clock offset that overflows a due time', { clockOffsetMs: -Number.MAX_VALUE }],
  ])('a restored pool with %s is rejected as malformed', (_, fields) => {
    const room = createBudgetRoom(RATE_LIMIT);
    room.joinHolder('a', 40);
    const { page, pool } = room;
    room.replaceStore();
    expect(
      room.sendRequest({ op: 'restore-budget', state: { page, pool: { ...pool, ...fields } } }),
    ).toBeUndefined();
  });
});

describe('the legacy generation', () => {
  /** A version 1 budget in which `minter` minted 100 units, and has since transferred 30 to `peer`. */
  function createLegacyRoom(renewAfterMs: number | null) {
    const room = createBudgetRoom(null);
    const lanes = createTerms().lanes.map((record) => ({ ...record, since: 1 }));
    const page = {
      genesis: 'g',
      revision: 1,
      renewAfterMs,
      lanes,
      quotas: [{ peer: 'minter', mint: 100, burn: 0 }],
    };
    room.replaceStore(new Map([['budget"api"', JSON.stringify([1, { page, edits: [] }])]]));
    const [minter, peer] = ['minter', 'peer'].map((id) => room.createHolder(id, LEGACY_GENERATION_ID));
    const sendReport = (holder: typeof peer, heldUnits: number, otherId: string) =>
      holder.sendExchange(
        'report',
        {
          peers: [[otherId, { ...EMPTY_SUMMARY, heldUnits: 100 - heldUnits }]],
          legacyTotals: { burnedUnits: 0, departedCharges: 0, mintQuotas: [['minter', 100]], transfers: [] },
        },
        { heldUnits },
      );
    return { room, minter, peer, sendReport };
  }

  test('a member that a reporter lists keeps its units until it is evicted', () => {
    const { room, minter, sendReport } = createLegacyRoom(1000);
    sendReport(minter, 70, 'peer');
    minter.sendExchange('close', { returnedUnits: 70 });
    expect(room.advanceTime(1e12).freeUnits).toBe(70);
    room.evictMember('peer');
    expect(room.advanceTime(1000).freeUnits).toBe(100);
  });

  test('a member that minted nothing is not revoked by a renewal that precedes all reports', () => {
    const { room, minter, peer, sendReport } = createLegacyRoom(null);
    expect(peer.renewLease()).toMatchObject({ generation: { id: LEGACY_GENERATION_ID }, isRenewed: false });
    const renewalRequest = peer.lastRequest;
    sendReport(peer, 30, 'minter');
    peer.sendExchange('close', { returnedUnits: 30 });
    peer.resendRequest(renewalRequest);
    sendReport(minter, 70, 'peer');
    expect([room.pool.freeUnits, listGenerationUnits(room)]).toEqual([30, [70]]);
  });
});
