import { ShardAllocation } from '../arbiter/service/shard-allocation.ts';
import { ShardSet } from '../arbiter/service/shard-set.ts';
import { RecallShare } from '../budget/pool/recall-share.ts';
import { patchMethod } from './patch.ts';

/** Bugs in the rules for shards. Each function patches production code, and returns an undo function. */
export const SHARD_BUGS: Record<string, () => () => void> = {
  'give-each-shard-the-supply': () =>
    patchMethod(
      ShardSet.prototype,
      'editPool',
      (editPool) =>
        function (this: ShardSet, ...args) {
          const pool = editPool.apply(this, args);
          if (pool.shard && pool.units === 0) pool.freeUnits = pool.shard.roomUnits;
          return pool;
        },
    ),
  'ignore-recall': () => patchMethod(RecallShare.prototype, 'computeUnits', () => () => 0),
  'split-equally-among-shards': () =>
    patchMethod(
      ShardAllocation.prototype,
      'applyPlan',
      (applyPlan) =>
        function (this: ShardAllocation, ...args) {
          const { claims } = this as unknown as {
            claims: Map<number, { allocatedUnits: number; lagUnits: number }>;
          };
          for (const claim of claims.values())
            Object.assign(claim, { allocatedUnits: Math.sign(claim.allocatedUnits), lagUnits: 0 });
          applyPlan.apply(this, args);
        },
    ),
};
