/** The count and the costs of a set of waiting requests. */
export class CostTally {
  requestCount = 0;
  totalUnits = 0;
  readonly countByCost = new Map<number, number>();

  updateTotals(cost: number, sign: 1 | -1): void {
    this.requestCount += sign;
    this.totalUnits += sign * cost;
    const sameCostCount = (this.countByCost.get(cost) ?? 0) + sign;
    if (sameCostCount > 0) this.countByCost.set(cost, sameCostCount);
    else this.countByCost.delete(cost);
    // A sum above 2^53 is rounded; an empty set resets the accumulated error.
    if (this.requestCount === 0) this.totalUnits = 0;
  }
}
