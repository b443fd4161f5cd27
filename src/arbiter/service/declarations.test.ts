import { describe, expect, test } from 'vitest';
import {
  changeBudgetPage,
  createBudgetPage,
  isDeletedPage,
  PAGE_HISTORY_LENGTH,
} from '../../protocol/budget-page.ts';
import { DECLARATION_TIMEOUT_MS_MAX } from '../../protocol/limits.ts';
import { restoreBudgetPage } from '../pages/declarations.ts';
import { createTerms } from './testing/budget-calls.ts';
import { type BudgetRoom, createBudgetRoom } from './testing/budget-room.ts';

const createSpec = (units: number, ...laneNames: string[]) =>
  createTerms({ units, renewAfterMs: 1000, lanes: laneNames.map((lane) => ({ lane, weight: 1 })) });
const FIRST_SPEC = createSpec(100, 'chat', 'batch');
const SECOND_SPEC = createSpec(40, 'chat', 'search');
const listLaneNames = ({ page }: BudgetRoom) => page.lanes.map(({ lane }) => lane);

/** Member `old` declares `FIRST_SPEC`, and then member `new` declares `SECOND_SPEC`. */
function createRoomDuringDeployment() {
  const room = createBudgetRoom(FIRST_SPEC);
  room.declareSpec('old', FIRST_SPEC);
  room.declareSpec('new', SECOND_SPEC);
  return room;
}

describe('declarations', () => {
  test('a rolling deployment applies the new spec once, while members of both versions renew and restart', () => {
    const room = createRoomDuringDeployment();
    const { page } = room;
    for (let index = 0; index < 10; index++) {
      room.nowMs += 5000;
      room.declareSpec(`old${index}`, FIRST_SPEC);
      room.declareSpec('new', SECOND_SPEC);
    }
    expect(room.page).toEqual(page);
    expect([page.revision, page.units, room.pool.freeUnits]).toEqual([2, 40, 40]);
  });

  test('a lane stays while a live member declares it, and the other lanes keep their edges', () => {
    const room = createRoomDuringDeployment();
    expect(listLaneNames(room)).toEqual(['chat', 'search', 'batch']);
    room.syncBudget('old', { specId: null });
    expect(room.page.lanes).toMatchObject([
      { lane: 'chat', since: 1 },
      { lane: 'search', since: 2 },
    ]);
  });

  test('a stale tab adds its lanes, but not its limit', () => {
    const room = createBudgetRoom(FIRST_SPEC);
    room.declareSpec('new', SECOND_SPEC);
    room.declareSpec('stale', FIRST_SPEC);
    expect([room.page.units, listLaneNames(room)]).toEqual([40, ['chat', 'search', 'batch']]);
  });

  test('a retained lane never splits a leaf of the applied spec', () => {
    const room = createBudgetRoom(FIRST_SPEC);
    room.declareSpec('old', createSpec(100, 'chat', 'chat/free', 'batch', 'batch/night'));
    room.declareSpec('new', SECOND_SPEC);
    expect(listLaneNames(room)).toEqual(['chat', 'search', 'batch', 'batch/night']);
  });

  test.each([
    ['withdraws', (room: BudgetRoom) => room.syncBudget('new', { specId: null })],
    ['is evicted', (room: BudgetRoom) => room.evictMember('new')],
    ['times out', (room: BudgetRoom) => room.advanceTime(DECLARATION_TIMEOUT_MS_MAX)],
  ])('the earlier spec applies when the last member with the later one %s', (_, endDeclaration) => {
    const room = createRoomDuringDeployment();
    endDeclaration(room);
    room.declareSpec('old', FIRST_SPEC);
    expect([room.page.units, listLaneNames(room)]).toEqual([100, ['chat', 'batch']]);
    room.declareSpec('new', SECOND_SPEC);
    expect(room.page.units).toBe(40);
  });

  test('an update stands through restarts and changes of retained lanes, until the declared spec changes', () => {
    const room = createRoomDuringDeployment();
    room.changeBudget({ units: 7, lanes: [{ lane: 'chat', weight: 5 }] });
    room.declareSpec('old', FIRST_SPEC);
    expect(listLaneNames(room)).toEqual(['chat', 'batch']);
    room.advanceTime(1e6);
    room.declareSpec('restarted', SECOND_SPEC);
    expect(room.page).toMatchObject({ units: 7, lanes: [{ lane: 'chat', weight: 5 }] });
    room.declareSpec('restarted', createSpec(41, 'chat'));
    expect(room.page).toMatchObject({ units: 41, lanes: [{ lane: 'chat', weight: 1 }] });
  });

  test('the order of lanes does not make a spec new', () => {
    const room = createBudgetRoom(FIRST_SPEC);
    room.declareSpec('a', createSpec(100, 'batch', 'chat'));
    expect(room.page.revision).toBe(1);
  });

  test('the history of specs is bounded, and retains the position of a live one', () => {
    const room = createBudgetRoom(FIRST_SPEC);
    for (let units = 1; units <= 40; units++) {
      room.declareSpec('old', FIRST_SPEC);
      room.declareSpec('new', createSpec(units, 'chat'));
    }
    room.declareSpec('old', FIRST_SPEC);
    expect(room.page).toMatchObject({ units: 40, specIds: { length: PAGE_HISTORY_LENGTH + 1 } });
    expect(room.budget.specs).toHaveLength(2);
  });
});

describe('declarations after a lost store', () => {
  function createRestoredRoom(pageFields = {}) {
    const room = createRoomDuringDeployment();
    room.changeBudget({ units: 7 });
    const { page, pool } = room;
    room.replaceStore();
    room.sendRequest({ op: 'restore-budget', state: { page: { ...page, ...pageFields }, pool } });
    return room;
  }

  test('an earlier spec does not apply while the members with the applied one reconnect', () => {
    const room = createRestoredRoom();
    room.declareSpec('old', FIRST_SPEC);
    expect(room.syncBudget('new', { specId: room.page.appliedSpecId }).result.needsTerms).toBe(true);
    room.declareSpec('new', SECOND_SPEC);
    expect([room.page.units, listLaneNames(room)]).toEqual([7, ['chat', 'search', 'batch']]);
  });

  test('an earlier spec applies if those members do not reconnect', () => {
    const room = createRestoredRoom();
    room.nowMs += DECLARATION_TIMEOUT_MS_MAX;
    room.declareSpec('old', FIRST_SPEC);
    expect(room.page.units).toBe(100);
  });

  test('a new spec applies immediately, and the existing lanes stay until those members time out', () => {
    const room = createRestoredRoom();
    room.declareSpec('newest', createSpec(3, 'chat'));
    expect([room.page.units, listLaneNames(room)]).toEqual([3, ['chat', 'search', 'batch']]);
    room.nowMs += DECLARATION_TIMEOUT_MS_MAX;
    room.declareSpec('newest', createSpec(3, 'chat'));
    expect(listLaneNames(room)).toEqual(['chat']);
  });

  test('a declaration cannot overflow the revision', () => {
    const room = createRestoredRoom({ revision: Number.MAX_SAFE_INTEGER });
    room.declareSpec('new', SECOND_SPEC);
    room.declareSpec('new', createSpec(3, 'chat'));
    expect(room.page.revision).toBe(Number.MAX_SAFE_INTEGER);
  });

  test('merging pages that diverge on a lane gives that lane a new edge', () => {
    const page = createBudgetPage(createTerms(), 'genesis');
    const [storedPage, restoredPage] = [2, 3].map((weight) =>
      changeBudgetPage(page, { lanes: [{ lane: 'default', weight }] }),
    );
    const mergedPage = restoreBudgetPage(storedPage, restoredPage);
    expect(mergedPage).toMatchObject({ revision: 3, lanes: [{ lane: 'default', weight: 2, since: 3 }] });
    for (const olderPage of [page, storedPage, restoredPage])
      expect(restoreBudgetPage(mergedPage, olderPage)).toBe(mergedPage);
  });
});

describe('deletion', () => {
  /** Deletes a budget in which member `a` holds 40 units. `state` is that member's copy. */
  function createRoomAfterDeletion() {
    const room = createBudgetRoom(FIRST_SPEC);
    room.joinHolder('a', 40);
    const state = { page: room.page, pool: room.pool };
    const { genesis } = state.page;
    const deleteBudget = () => room.sendRequest({ op: 'delete-budget', genesis });
    return { room, state, genesis, deleteBudget, tombstone: deleteBudget().result };
  }

  test('a deleted budget cannot be opened without terms, synchronized, changed or restored', () => {
    const { room, state, genesis } = createRoomAfterDeletion();
    const outcomes = [
      room.sendRequest({ op: 'open-budget', terms: null }),
      room.syncBudget('a', { genesis }),
      room.changeBudget({ units: 1 }),
    ];
    expect(outcomes.map(({ fault }) => fault.code)).toEqual([
      'unknown-budget',
      'unknown-budget',
      'budget-deleted',
    ]);
    expect(isDeletedPage(room.sendRequest({ op: 'restore-budget', state }).result.page)).toBe(true);
    expect(room.pool.holders).toEqual([]);
  });

  test('a budget that is created again is whole, and ignores requests for its predecessor', () => {
    const { room, state, tombstone, genesis, deleteBudget } = createRoomAfterDeletion();
    const { result } = room.sendRequest({ op: 'open-budget', terms: SECOND_SPEC });
    expect(result).toMatchObject({ page: { deletedGeneses: [genesis] }, pool: { freeUnits: 40 } });
    deleteBudget();
    for (const staleState of [state, tombstone])
      room.sendRequest({ op: 'restore-budget', state: staleState });
    expect(room.syncBudget('a', { genesis }).fault.code).toBe('unknown-budget');
    expect({ page: room.page, pool: room.pool }).toEqual(result);
  });

  test('after a lost store, the successor replaces its predecessor and the tombstone, in either order', () => {
    const { room, state, tombstone } = createRoomAfterDeletion();
    const successor = room.sendRequest({ op: 'open-budget', terms: SECOND_SPEC }).result;
    for (const states of [
      [state, tombstone, successor],
      [successor, tombstone, state],
    ]) {
      room.replaceStore();
      for (const restoredState of states) room.sendRequest({ op: 'restore-budget', state: restoredState });
      expect(room.page).toEqual(successor.page);
    }
  });

  test('after a lost store, a tombstone deletes a copy that has since been changed', () => {
    const { room, state, tombstone } = createRoomAfterDeletion();
    room.replaceStore();
    room.sendRequest({ op: 'restore-budget', state });
    for (const units of [1, 2]) room.changeBudget({ units });
    room.sendRequest({ op: 'restore-budget', state: tombstone });
    expect([isDeletedPage(room.page), room.page.revision]).toEqual([true, 4]);
  });

  test('a change of a budget with another genesis is a conflict', () => {
    const room = createBudgetRoom(FIRST_SPEC);
    const outcome = room.sendRequest({
      op: 'change-budget',
      genesis: 'other',
      base: 1,
      change: { units: 1 },
    });
    expect([outcome.fault?.code, room.page.units]).toEqual(['conflict', 100]);
  });
});
