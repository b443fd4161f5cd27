import {
  type BudgetListEntry,
  type BudgetSpec,
  type BudgetUpdate,
  DEFAULT_LEASE_MS,
  HeddleError,
} from '../../platform/browser/index.ts';
import { getLaneDraft, type LaneDraft, removeLane, upsertLane } from './lane-edits.ts';

export type RoomSpec = BudgetListEntry['spec'];
export type ScalarFields = Omit<BudgetSpec, 'lanes'>;

/** A change of an existing spec. `base` has the values that the user saw, and `target` those that the user entered. */
export type SpecChange =
  | { kind: 'update'; base: ScalarFields; target: ScalarFields }
  | { kind: 'add-lane'; target: LaneDraft }
  | { kind: 'edit-lane'; path: string; base: LaneDraft; target: LaneDraft }
  | { kind: 'remove-lane'; path: string };

/** `recreate` deletes the budget first, which discards its charges. */
export type BudgetChange =
  SpecChange | { kind: 'create' | 'recreate'; spec: BudgetSpec } | { kind: 'delete' };

export interface BudgetEdit {
  id: string;
  budgetName: string;
  description: string;
  change: BudgetChange;
  /** A `sending` edit cannot be cancelled, because the arbiter may already have applied it. */
  state: 'queued' | 'sending' | 'failed';
  /** The update of the last request. After a lost reply, a spec that matches it shows that it was applied. */
  sentUpdate?: object;
  errorMessage?: string;
}

/**
 * Returns the fields in which `target` differs from `base`, with undefined for a removed field. Throws `conflict` if
 * `current` has a third value for one of them.
 */
function diffFields<Fields extends object>(base: Fields, target: Fields, current: Fields): Partial<Fields> {
  const keys = Object.keys({ ...base, ...target }) as (keyof Fields & string)[];
  const changedKeys = keys.filter((key) => base[key] !== target[key]);
  const conflictingKey = changedKeys.find(
    (key) => current[key] !== base[key] && current[key] !== target[key],
  );
  if (conflictingKey) {
    const message = `Another edit changed ${conflictingKey} from ${base[conflictingKey] ?? 'none'} to ${current[conflictingKey] ?? 'none'} first.`;
    throw new HeddleError('conflict', message);
  }
  return Object.fromEntries(changedKeys.map((key) => [key, target[key]])) as Partial<Fields>;
}

/** Returns the argument of `budget.update` that applies `change` to `spec` and retains concurrent changes of other fields. */
export function computeUpdate(spec: RoomSpec, change: SpecChange): BudgetUpdate {
  switch (change.kind) {
    case 'update': {
      const fields = diffFields(change.base, change.target, { leaseMs: DEFAULT_LEASE_MS, ...spec });
      return Object.fromEntries(Object.entries(fields).map(([key, value]) => [key, value ?? null]));
    }
    case 'add-lane':
      return { lanes: upsertLane(spec.lanes, change.target) };
    case 'edit-lane': {
      const current = getLaneDraft(spec.lanes, change.path);
      return {
        lanes: upsertLane(
          spec.lanes,
          { ...current, ...diffFields(change.base, change.target, current) },
          change.path,
        ),
      };
    }
    case 'remove-lane':
      return { lanes: removeLane(spec.lanes, change.path) };
  }
}
