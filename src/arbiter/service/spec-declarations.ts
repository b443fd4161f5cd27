import type { OperationRequest } from '../../protocol/arbiter-requests.ts';
import { DECLARATION_TIMEOUT_MS_MAX } from '../../protocol/limits.ts';
import { applyDeclaredSpecs } from '../pages/declarations.ts';
import type { StoredBudget } from './budget-store.ts';
import { hasConstraintCapacity } from './constraint-budgets.ts';
import type { Declaration } from './pages.ts';
import type { ShardSet } from './shard-set.ts';

/** Removes the declarations that are not `isRetained` from all shards. Returns whether there were any. */
export function removeDeclarations(
  shards: ShardSet,
  isRetained: (declaration: Declaration) => boolean,
): boolean {
  let hasRemoved = false;
  for (const [shardId, { declarations }] of shards.pages) {
    if (declarations.every(isRetained)) continue;
    shards.updatePage(shardId, { declarations: declarations.filter(isRetained) });
    hasRemoved = true;
  }
  return hasRemoved;
}

/**
 * Records in `shardId` that `memberId` declares `request.specId`, expires other declarations, and applies the live
 * specs to `shards.page`. Returns the terms of those specs.
 */
export function updateDeclarations(
  shards: ShardSet,
  storedSpecs: StoredBudget['specs'],
  { memberId, shardId }: { memberId: string; shardId: number },
  { name, specId, terms }: OperationRequest<'sync-budget'>,
): StoredBudget['specs'] {
  const { transaction, page: storedPage } = shards;
  const { nowMs, expiryAllowedAtMs, pages } = transaction;
  const timeoutMs = Math.min(DECLARATION_TIMEOUT_MS_MAX, storedPage.leaseMs ?? DECLARATION_TIMEOUT_MS_MAX);
  const liveIds = new Set<number>();
  let isDeclared = false;
  removeDeclarations(shards, (declaration) => {
    const ageMs = nowMs - declaration.renewedAtMs;
    const isOwn = declaration.memberId === memberId;
    // A recent declaration is not rewritten, so that most requests without a lease write nothing.
    const isRetained = isOwn
      ? declaration.specId === specId && ageMs < timeoutMs / 4
      : ageMs < timeoutMs || nowMs < expiryAllowedAtMs;
    if (isRetained) liveIds.add(declaration.specId);
    isDeclared ||= isOwn && isRetained;
    return isRetained;
  });
  if (specId !== null && !isDeclared) {
    const declarations = shards.pages.get(shardId)?.declarations ?? [];
    shards.updatePage(shardId, { declarations: [...declarations, { memberId, specId, renewedAtMs: nowMs }] });
    liveIds.add(specId);
  }

  let specs = storedSpecs;
  const termsById = new Map(specs);
  if (specId !== null && terms && !termsById.has(specId) && !pages.isOversized) {
    termsById.set(specId, terms);
    specs = [...termsById].filter(([id]) => liveIds.has(id));
  }
  const page = applyDeclaredSpecs(storedPage, new Map(liveIds.values().map((id) => [id, termsById.get(id)])));
  if (page === storedPage || hasConstraintCapacity(transaction, name, page)) shards.page = page;
  return specs;
}
