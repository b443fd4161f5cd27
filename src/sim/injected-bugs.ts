import { BudgetScheduler } from '../budget/budget-scheduler.ts';
import { LocalDemand } from '../budget/demand/local-demand.ts';
import { Ceiling } from '../budget/durability/ceiling.ts';
import { Publisher } from '../budget/durability/publisher.ts';
import { BudgetRegistry } from '../member/budgets/budget-registry.ts';
import { HeddleNode } from '../node/heddle-node.ts';
import { DECISION_BUGS } from './decision-bugs.ts';
import { KEY_BUGS } from './key-bugs.ts';
import { LEASE_BUGS } from './lease-bugs.ts';
import { LIMIT_BUGS } from './limit-bugs.ts';
import { patchMethod } from './patch.ts';
import { SHARD_BUGS } from './shard-bugs.ts';

/** Bugs that prove that the checkers can fail. Each function patches production code, and returns an undo function. */
export const INJECTED_BUGS: Record<string, () => () => void> = {
  ...DECISION_BUGS,
  ...KEY_BUGS,
  ...LEASE_BUGS,
  ...LIMIT_BUGS,
  ...SHARD_BUGS,
  'admit-before-storing': () => patchMethod(Ceiling.prototype, 'coversUsage', () => () => true),
  'send-before-storing': () =>
    patchMethod(
      Publisher.prototype,
      'stageChanges',
      (stageChanges) =>
        function (this: Publisher, changes) {
          stageChanges.call(this, changes);
          const status = { gives: true, takes: true, earmarked: 0, doubted: 0, lanes: [] };
          if (this.hasPublished) this.publishStaged(status, [], 'high');
        },
    ),
  'undercharge-on-settlement': () =>
    patchMethod(
      HeddleNode.prototype,
      'settleEarmark',
      (settleEarmark) =>
        function (this: HeddleNode, balance, reservedUnits, cost) {
          settleEarmark.call(this, balance, reservedUnits, Math.max(0, cost - 1));
        },
    ),
  'ignore-stale-copy': () =>
    patchMethod(
      BudgetScheduler.prototype as unknown as { handleLocalRowStale(): void },
      'handleLocalRowStale',
      () => () => {},
    ),
  'keep-lag-after-suspension': () => patchMethod(LocalDemand.prototype, 'resetLag', () => () => {}),
  'ignore-internal-error': () =>
    patchMethod(
      BudgetRegistry.prototype,
      'haltBudgets',
      (haltBudgets) =>
        function (this: BudgetRegistry, error) {
          if (error.code !== 'internal-error') haltBudgets.call(this, error);
        },
    ),
};
