import type { BudgetSpec } from '../protocol/budget-types.ts';
import type { LaneSpec } from '../protocol/lanes.ts';
import type { Simulation } from './simulation.ts';

const LANE_SPECS: LaneSpec[] = [
  { a: 3, b: 1 },
  { a: 1, b: 2, c: 1 },
  { a: { weight: 2, lanes: { x: 3, y: 1 } }, b: 1 },
  { a: { weight: 1, lanes: { x: 1, y: 1 } }, b: { weight: 1, lanes: { x: 1 } } },
];

export function drawLanes(simulation: Simulation): LaneSpec {
  return simulation.pickItem(LANE_SPECS) as LaneSpec;
}

/** Draws a fixed total, a concurrency limit, or a window that is shorter or longer than the lease. */
export function drawTiming(simulation: Simulation): Pick<BudgetSpec, 'renewAfterMs' | 'leaseMs'> {
  const leaseMs = simulation.pickItem([2000, 2000, simulation.drawInteger(2000, 6000)]) as number;
  return {
    renewAfterMs: simulation.pickItem([undefined, 0, 400, 1500, leaseMs + 1000]),
    leaseMs: simulation.drawBoolean(0.2) ? Number.POSITIVE_INFINITY : leaseMs,
  };
}

export function drawSpec(simulation: Simulation): BudgetSpec {
  const timing = drawTiming(simulation);
  const units =
    timing.renewAfterMs === undefined ? simulation.drawInteger(20, 150) : simulation.drawInteger(3, 20);
  return { units, ...timing, lanes: drawLanes(simulation) };
}

/** Returns `spec` with other units or lanes, or, if `canChangeTiming`, with another window or lease. */
export function drawChangedSpec(
  simulation: Simulation,
  spec: BudgetSpec,
  canChangeTiming: boolean,
): BudgetSpec {
  if (canChangeTiming && simulation.drawBoolean(0.7)) {
    const { renewAfterMs, leaseMs } = drawTiming(simulation);
    return simulation.drawBoolean(0.6) ? { ...spec, renewAfterMs } : { ...spec, leaseMs };
  }
  return simulation.drawBoolean(0.5)
    ? { ...spec, units: Math.max(2, spec.units + simulation.drawInteger(-8, 8)) }
    : { ...spec, lanes: drawLanes(simulation) };
}
