import * as v from 'valibot';
import { NameSchema, UintSchema } from '../base/schema.ts';
import { BudgetPageSchema } from './budget-page.ts';
import { type BudgetState, createPool, type Holder, LEGACY_GENERATION_ID } from './budget-pool.ts';
import { DEFAULT_LEASE_MS } from './budget-types.ts';

/** A budget page in format version 1. `quotas` are the units that each peer may mint and must burn. */
export const LegacyPageSchema = v.object({
  ...v.pick(BudgetPageSchema, ['genesis', 'revision', 'renewAfterMs', 'lanes']).entries,
  quotas: v.array(v.object({ peer: NameSchema, mint: UintSchema, burn: UintSchema })),
});

/** The version 1 ledger becomes the legacy generation. `burnedUnits` is the part of the burn quotas known to be done. */
export function migrateLegacyPage(
  { quotas, ...fields }: v.InferOutput<typeof LegacyPageSchema>,
  burnedUnits = 0,
): BudgetState {
  const mintQuota = quotas.reduce((sum, { mint }) => sum + mint, 0);
  const burnQuota = quotas.reduce((sum, { burn }) => sum + burn, 0);
  const history = { specIds: [], appliedSpecId: null, retainedLanes: [], deletedGeneses: [] };
  const page = {
    ...fields,
    ...history,
    units: Math.max(1, mintQuota - burnQuota),
    leaseMs: DEFAULT_LEASE_MS,
  };
  const generation = {
    id: LEGACY_GENERATION_ID,
    renewAfterMs: page.renewAfterMs,
    leaseMs: null,
    units: mintQuota - burnedUnits,
    untrackedRenewalAtMs: null,
    legacyTotals: { burnedUnits, departedCharges: 0, reporterIds: [], transfers: [] },
  };
  // Only the minting peers are known until a member reports its ledger.
  const holders = quotas
    .filter(({ mint }) => mint > 0)
    .map(({ peer, mint }) => ({ ...createLegacyHolder(peer), grantedUnits: mint }));
  const freeUnits = page.units - generation.units;
  return {
    page,
    pool: {
      ...createPool(page, LEGACY_GENERATION_ID),
      version: page.revision,
      freeUnits,
      generations: [generation],
      holders,
    },
  };
}

export function createLegacyHolder(id: string): Holder {
  const counters = { renewedAtMs: 0, previousLeaseEndMs: 0, sequence: 0, grantedUnits: 0, initialCharges: 0 };
  return { id, generationId: LEGACY_GENERATION_ID, state: 'active', ...counters, summary: null };
}
