import * as v from 'valibot';
import { NameSchema, PositiveIntSchema, UintSchema } from '../base/schema.ts';
import {
  applyChange,
  type BudgetChange,
  type BudgetTerms,
  computeSpecId,
  createLaneTreeSchema,
  laneEntries,
  scalarEntries,
} from './budget-terms.ts';
import { CONSTRAINT_KINDS, listConstraintLimits } from './constraints.ts';
import { getLaneLimits } from './lanes.ts';

/** The number of declared specs, and of deleted geneses, that a page records. */
export const PAGE_HISTORY_LENGTH = 16;

export const BudgetPageSchema = v.object({
  /** A random id assigned at creation. Ledgers with different values never merge. */
  genesis: NameSchema,
  revision: PositiveIntSchema,
  ...scalarEntries,
  /** Parents precede their children. `since` is the revision that created the lane's current edge. */
  lanes: createLaneTreeSchema(v.object({ ...laneEntries, since: PositiveIntSchema })),
  /** The hidden budgets that enforce `burst`, `reserved` and `max`. The name of each is also its genesis. */
  constraints: v.optional(
    v.array(v.object({ name: NameSchema, kind: v.picklist(CONSTRAINT_KINDS), lane: NameSchema })),
  ),
  /** Only in such a hidden budget: the budget that it constrains, and the revision from which its terms are derived. */
  parent: v.optional(v.object({ name: NameSchema, revision: PositiveIntSchema })),
  /** The specs that members have declared, in the order of their first declaration. */
  specIds: v.array(UintSchema),
  appliedSpecId: v.nullable(UintSchema),
  /** The lanes that exist only because a live member declares them in a spec that is not applied. */
  retainedLanes: v.array(NameSchema),
  /** The deleted budgets of this name. A page whose own `genesis` is listed is a tombstone. */
  deletedGeneses: v.array(NameSchema),
});
export type BudgetPage = v.InferOutput<typeof BudgetPageSchema>;

export function isDeletedPage(page: BudgetPage): boolean {
  return page.deletedGeneses.includes(page.genesis);
}

/** Whether `page` supersedes `knownPage`, as a later revision or as a budget created after its deletion. */
export function isNewerPage(page: BudgetPage, knownPage: BudgetPage): boolean {
  if (page.genesis === knownPage.genesis) return page.revision > knownPage.revision;
  return page.deletedGeneses.includes(knownPage.genesis);
}

export function createBudgetPage(
  terms: BudgetTerms,
  genesis: string,
  deletedGeneses: string[] = [],
): BudgetPage {
  const specId = computeSpecId(terms);
  const history = { specIds: [specId], appliedSpecId: specId, retainedLanes: [], deletedGeneses };
  return replaceTerms({ ...terms, ...history, genesis, revision: 0, lanes: [] }, terms);
}

/** Returns the next revision of `page`, with `change` applied. */
export function changeBudgetPage(page: BudgetPage, change: BudgetChange): BudgetPage {
  return replaceTerms({ ...page, ...(change.lanes && { retainedLanes: [] }) }, applyChange(page, change));
}

/**
 * Returns the next revision of `page`, with `terms`. A lane keeps its edge unless its weight changes, and a
 * constraint keeps its hidden budget.
 */
export function replaceTerms(page: BudgetPage, terms: BudgetTerms): BudgetPage {
  const { genesis, specIds, appliedSpecId, retainedLanes, deletedGeneses, parent } = page;
  const revision = page.revision + 1;
  const previousLanes = new Map(page.lanes.map((record) => [record.lane, record]));
  const lanes = terms.lanes.map((record) => {
    const { lane, weight } = record;
    const previousRecord = previousLanes.get(lane);
    const since = previousRecord?.weight === weight ? previousRecord.since : revision;
    return { lane, weight, ...getLaneLimits(record), since };
  });
  // The arbiter applies the constraints of a key itself.
  const constraints = (page.keyed ? [] : listConstraintLimits(terms)).map(
    ({ kind, lane }, index) =>
      page.constraints?.find((other) => other.kind === kind && other.lane === lane) ?? {
        name: `${genesis}:${revision}:${index}`,
        kind,
        lane,
      },
  );
  return {
    ...applyChange(terms, { keyed: page.keyed ?? null }),
    genesis,
    revision,
    lanes,
    specIds,
    appliedSpecId,
    retainedLanes,
    deletedGeneses,
    ...(constraints.length > 0 && { constraints }),
    ...(parent && { parent }),
  };
}
