import * as v from 'valibot';
import { expect } from 'vitest';
import { createSeededRandom } from '../../../base/random.ts';
import { ArbiterRequestSchema } from '../../../protocol/arbiter-requests.ts';
import {
  type BudgetPool,
  type Exchange,
  getCurrentGeneration,
  type HolderReply,
  type HolderRequest,
  type RowSummary,
} from '../../../protocol/budget-pool.ts';
import { type BudgetChange, type BudgetTerms, computeSpecId } from '../../../protocol/budget-terms.ts';
import { sumScheduleUnits } from '../../../protocol/renewal.ts';
import { readBudget, type StoredBudget } from '../budget-store.ts';
import { RoomPages } from '../pages.ts';
import { applyRequest } from '../requests.ts';
import { createTerms } from './budget-calls.ts';

export const EMPTY_SUMMARY: RowSummary = { chargedUnits: 0, sentUnits: 0, heldUnits: 0, unrenewedUnits: 0 };
const EMPTY_EXCHANGE = { requestedUnits: 0, returnedUnits: 0, returnedCharges: [], peers: [] };

export function sumPoolUnits(pool: BudgetPool): number {
  const idleUnits = pool.freeUnits + pool.spentUnits + pool.inDoubtUnits + pool.strandedUnits;
  return pool.generations.reduce(
    (sum, { units }) => sum + units,
    idleUnits + sumScheduleUnits(pool.renewals),
  );
}

/**
 * Creates the pages of a room with the budget `api`, and applies requests to them synchronously. After each request
 * it reloads the pages from their stored text, which validates them, and checks that the pool conserves its units.
 */
export function createBudgetRoom(terms: Partial<BudgetTerms> | null = {}) {
  let pages = new RoomPages();
  let requestCount = 0;
  const random = createSeededRandom(1);
  const room = {
    nowMs: 1_000_000,
    eraId: 'first',
    expiryAllowedAtMs: 0,
    storedTexts: new Map<string, string>(),
    get budget(): StoredBudget {
      return readBudget({ pages } as never, 'api') as StoredBudget;
    },
    get page() {
      return room.budget.page;
    },
    get pool() {
      return room.budget.pool;
    },
    /** Starts a new era, in which the store has only `storedTexts`. */
    replaceStore(storedTexts = new Map<string, string>()): void {
      room.eraId += '+';
      room.storedTexts = storedTexts;
      pages = new RoomPages();
      pages.applyWrites([...storedTexts]);
      pages.commitChanges();
    },
    /** Returns undefined if the request does not match its schema. */
    // biome-ignore lint/suspicious/noExplicitAny: the outcome depends on the operation.
    sendRequest(fields: object, memberId = 'admin'): any {
      const message = JSON.parse(JSON.stringify({ epoch: 1, id: ++requestCount, name: 'api', ...fields }));
      const request = v.safeParse(ArbiterRequestSchema, message);
      if (!request.success) return undefined;
      const { eraId, nowMs, expiryAllowedAtMs } = room;
      const times = { nowMs, expiryAllowedAtMs, remainingGraceMs: 0, clockOffsetMs: 0 };
      const outcome = applyRequest({ pages, eraId, revision: 1, random, ...times }, memberId, request.output);
      const writes = pages.createWrites();
      for (const [key, text] of writes)
        if (text === null) room.storedTexts.delete(key);
        else room.storedTexts.set(key, text);
      pages.applyWrites(writes);
      pages.commitChanges();
      if (room.budget) expect(sumPoolUnits(room.pool)).toBe(room.pool.units);
      return outcome;
    },
    syncBudget(memberId: string, fields: object = {}) {
      const defaults = {
        recoveredId: null,
        knownRevision: 0,
        knownVersion: 0,
        specId: null,
        terms: null,
        holder: null,
      };
      return room.sendRequest(
        { op: 'sync-budget', genesis: room.page.genesis, ...defaults, ...fields },
        memberId,
      );
    },
    declareSpec(memberId: string, spec: BudgetTerms) {
      return room.syncBudget(memberId, { specId: computeSpecId(spec), terms: spec });
    },
    changeBudget(change: BudgetChange) {
      const { genesis, revision } = room.page;
      return room.sendRequest({ op: 'change-budget', genesis, base: revision, change });
    },
    evictMember: (peer: string) => room.sendRequest({ op: 'evict', peer }),
    /** Advances the time, and sends a request so that the pool follows it. */
    advanceTime(durationMs: number): BudgetPool {
      room.nowMs += durationMs;
      room.syncBudget('observer');
      return room.pool;
    },
    /** Creates a member that numbers its exchanges, and follows the generation in their replies. */
    createHolder(memberId: string, generationId = getCurrentGeneration(room.pool).id) {
      const holder = {
        lastRequest: { generationId, sequence: 0, summary: EMPTY_SUMMARY, exchange: null } as HolderRequest,
        generationId,
        resendRequest: (request: HolderRequest = holder.lastRequest): HolderReply | null =>
          room.syncBudget(memberId, { holder: request }).result.holder,
        renewLease: (): HolderReply | null =>
          holder.resendRequest({ ...holder.lastRequest, generationId: holder.generationId, exchange: null }),
        sendExchange(
          kind: Exchange['kind'],
          fields: Partial<Exchange> = {},
          summary: Partial<RowSummary> = {},
        ) {
          holder.lastRequest = {
            generationId: holder.generationId,
            sequence: holder.lastRequest.sequence + 1,
            summary: { ...EMPTY_SUMMARY, ...summary },
            exchange: { ...EMPTY_EXCHANGE, kind, ...fields },
          };
          const reply = holder.resendRequest();
          holder.generationId = reply?.generation.id ?? getCurrentGeneration(room.pool).id;
          return reply;
        },
      };
      return holder;
    },
    joinHolder(memberId: string, requestedUnits: number) {
      const holder = room.createHolder(memberId);
      holder.sendExchange('join', { requestedUnits });
      return holder;
    },
  };
  if (terms) room.sendRequest({ op: 'open-budget', terms: createTerms(terms) });
  return room;
}

export type BudgetRoom = ReturnType<typeof createBudgetRoom>;
