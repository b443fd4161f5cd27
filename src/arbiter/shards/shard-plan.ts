import type { ShardLoad } from './shard-usage.ts';

/** A shard whose requests cost more than this part of its allocation would leave too many units idle in its account. */
const COARSE_COST_FRACTION = 0.1;
/** No unit moves between two shards whose surpluses differ by less than this part of their allocations. */
const TOLERANCE_FRACTION = 0.03;
/** Moving one unit changes a difference of surpluses by two, so a difference of one must be tolerated. */
const TOLERANCE_UNITS = 1.25;

export interface ShardClaim {
  load: ShardLoad;
  /** The free units of the shard's pool; negative for a debt. */
  freeUnits: number;
  /** The shard's fair part of the units, and the most that it could use. */
  allocatedUnits: number;
  capUnits: number;
  lagUnits: number;
}

/** The free units that a shard's pool should have, and the units that its members should return. */
export interface ShardPlan {
  readonly claim: ShardClaim;
  freeUnits: number;
  /** Infinity recalls all units. */
  recalledUnits: number;
  /** While accounts are balanced: the shard's owned units minus its target. */
  surplusUnits: number;
}

export function isCoarseClaim({ load, allocatedUnits }: ShardClaim): boolean {
  return load.nextCost - 1 > allocatedUnits * COARSE_COST_FRACTION;
}

function sumPlans(plans: readonly ShardPlan[], getUnits: (plan: ShardPlan) => number): number {
  return plans.reduce((sum, plan) => sum + getUnits(plan), 0);
}

/** Moves up to `units` to `receiver` from the free units of `donors` above `getReserve`. Returns the missing units. */
function collectFreeUnits(
  receiver: ShardPlan,
  donors: readonly ShardPlan[],
  units: number,
  getReserve: (donor: ShardPlan) => number = () => 0,
): number {
  let missingUnits = Math.max(0, units);
  for (const donor of donors) {
    const movedUnits = donor === receiver ? 0 : Math.min(missingUnits, donor.freeUnits - getReserve(donor));
    if (movedUnits <= 0) continue;
    donor.freeUnits -= movedUnits;
    receiver.freeUnits += movedUnits;
    missingUnits -= movedUnits;
  }
  return missingUnits;
}

function createPlans(claims: readonly ShardClaim[]): ShardPlan[] {
  return claims.map((claim) => ({ claim, freeUnits: claim.freeUnits, recalledUnits: 0, surplusUnits: 0 }));
}

/** With enough free units for all waiting requests, each pool receives its own, and `requester` what it requested. */
export function planFreeUnits(
  claims: readonly ShardClaim[],
  requester: ShardClaim | undefined,
  requestedUnits: number,
): ShardPlan[] {
  const plans = createPlans(claims);
  const donors = plans.toSorted((left, right) => right.freeUnits - left.freeUnits);
  const getReserve = ({ claim }: ShardPlan): number => claim.load.waitingUnits;
  for (const plan of plans) {
    const neededUnits = Math.max(getReserve(plan), plan.claim === requester ? requestedUnits : 0);
    if (neededUnits > plan.freeUnits)
      collectFreeUnits(plan, donors, neededUnits - plan.freeUnits, getReserve);
  }
  return plans;
}

/**
 * Plans under contention. Debts are repaid first. Shards with coarse requests then receive whole requests in the order
 * of their virtual deadlines, and keep nothing. The others keep accounts in proportion to their allocations, in which
 * each unit is expected to provide `reuseCount` units of service while a lag is repaid.
 */
export function planScarceUnits(claims: readonly ShardClaim[], reuseCount: number): ShardPlan[] {
  const plans = createPlans(claims);
  const coarsePlans = plans.filter(({ claim }) => isCoarseClaim(claim));
  const finePlans = plans.filter(({ claim }) => !isCoarseClaim(claim));
  const waitingFinePlan = finePlans.find(({ claim }) => claim.load.nextCost > 0);
  let owedUnits = sumPlans(plans, (plan) =>
    plan.freeUnits < 0 ? collectFreeUnits(plan, plans, -plan.freeUnits) : 0,
  );
  for (const plan of coarsePlans) plan.recalledUnits = Number.POSITIVE_INFINITY;
  const eligiblePlans = coarsePlans.filter(
    ({ claim }) => owedUnits === 0 && (!waitingFinePlan || claim.lagUnits >= 0),
  );
  owedUnits += serveCoarseClaims(eligiblePlans, plans);
  // The units that no coarse shard can use now go to the others.
  const recalledPlans = coarsePlans.filter(({ recalledUnits }) => recalledUnits > 0);
  if (waitingFinePlan) collectFreeUnits(waitingFinePlan, recalledPlans, Number.POSITIVE_INFINITY);
  balanceAccounts(finePlans, owedUnits, reuseCount);
  return plans;
}

/** The first request that does not fit receives the remaining units, and ends the plan. Returns its missing units. */
function serveCoarseClaims(eligiblePlans: ShardPlan[], plans: readonly ShardPlan[]): number {
  const getDeadline = ({ claim }: ShardPlan): number =>
    (claim.load.nextCost - claim.lagUnits) / claim.allocatedUnits;
  eligiblePlans.sort((left, right) => getDeadline(left) - getDeadline(right));
  const freeUnits = sumPlans(plans, (plan) => Math.max(0, plan.freeUnits));
  const allocatedUnits = sumPlans(plans, ({ claim }) => claim.allocatedUnits);
  let donors = plans;
  for (const plan of eligiblePlans) {
    const { nextCost, waitingUnits, memberFreeUnits } = plan.claim.load;
    const fairCount = Math.floor((freeUnits * plan.claim.allocatedUnits) / allocatedUnits / nextCost);
    const neededUnits = Math.max(nextCost, Math.min(waitingUnits, fairCount * nextCost));
    plan.recalledUnits = 0;
    donors = donors.filter((donor) => donor !== plan);
    collectFreeUnits(plan, donors, neededUnits - memberFreeUnits - plan.freeUnits);
    const missingUnits = nextCost - memberFreeUnits - plan.freeUnits;
    if (missingUnits > 0) return missingUnits;
  }
  return 0;
}

/** Moves units from the largest surpluses to the largest deficits, after `owedUnits` are set aside for other shards. */
function balanceAccounts(plans: readonly ShardPlan[], owedUnits: number, reuseCount: number): void {
  const getOwnedUnits = (plan: ShardPlan): number =>
    Math.max(0, plan.freeUnits) + plan.claim.load.issuedUnits - plan.recalledUnits;
  computeSurpluses(plans, sumPlans(plans, getOwnedUnits) - owedUnits, reuseCount, getOwnedUnits);
  const takeUnits = (donor: ShardPlan, receiver: ShardPlan | undefined, unitsMax: number): number => {
    const units = Math.min(unitsMax, Math.ceil(donor.surplusUnits), getOwnedUnits(donor));
    donor.recalledUnits += receiver ? collectFreeUnits(receiver, [donor], units) : units;
    donor.surplusUnits -= units;
    return units;
  };
  const donors = plans.toSorted((left, right) => right.surplusUnits - left.surplusUnits);
  const surplusPlans = donors.filter((plan) => plan.surplusUnits > 0);
  const receivers = donors.filter(({ claim }) => claim.load.nextCost > 0).reverse();
  let unpaidUnits = owedUnits;
  for (const donor of surplusPlans) unpaidUnits -= takeUnits(donor, undefined, unpaidUnits);
  // Free units are moved first, so that the largest deficits need not wait for a recall.
  for (const canRecall of [false, true]) {
    for (const receiver of receivers) {
      for (const donor of canRecall ? surplusPlans : surplusPlans.filter(({ freeUnits }) => freeUnits > 0)) {
        if (receiver.surplusUnits >= 0) break;
        const { claim, freeUnits } = donor;
        const tolerance =
          TOLERANCE_UNITS + TOLERANCE_FRACTION * (claim.allocatedUnits + receiver.claim.allocatedUnits);
        const isWaiting = claim.load.nextCost > 0;
        if (donor.surplusUnits <= 0 || (isWaiting && donor.surplusUnits - receiver.surplusUnits <= tolerance))
          continue;
        const deficitUnits = Math.ceil(-receiver.surplusUnits);
        const units = takeUnits(
          donor,
          receiver,
          canRecall ? deficitUnits : Math.min(deficitUnits, Math.max(0, freeUnits)),
        );
        receiver.surplusUnits += units;
      }
    }
  }
  // An idle shard also returns the units that the arbiter has attributed to silent holders.
  for (const plan of plans)
    if (plan.claim.capUnits === 0 && (owedUnits > 0 || receivers.length > 0))
      plan.recalledUnits = Number.POSITIVE_INFINITY;
}

/** Sets `surplusUnits`. The targets sum to `units`, and waiting shards share what others leave. */
function computeSurpluses(
  plans: readonly ShardPlan[],
  units: number,
  reuseCount: number,
  getOwnedUnits: (plan: ShardPlan) => number,
): void {
  const waitingPlans = plans.filter(({ claim }) => claim.load.nextCost > 0);
  const waitingUnits = sumPlans(waitingPlans, ({ claim }) => claim.allocatedUnits);
  const allocatedUnits = sumPlans(plans, ({ claim }) => claim.allocatedUnits);
  const scale = Math.min(1, Math.max(0, units) / allocatedUnits || 0);
  const getTarget = ({ claim }: ShardPlan): number =>
    scale * claim.allocatedUnits +
    (claim.load.nextCost > 0
      ? Math.min(claim.lagUnits / reuseCount, claim.capUnits - claim.allocatedUnits)
      : 0);
  const remainingUnits = Math.max(0, units) - sumPlans(plans, getTarget);
  for (const plan of plans) {
    const { load, allocatedUnits: shardUnits } = plan.claim;
    const extraUnits = load.nextCost > 0 ? (remainingUnits * shardUnits) / waitingUnits || 0 : 0;
    plan.surplusUnits = getOwnedUnits(plan) - getTarget(plan) - extraUnits;
  }
}
