import { createRatio, subtractRatios } from '../ledger/ratio.ts';
import { getTotalService, getVirtualTime, type WeightedService } from './virtual-time.ts';

/** Bounds on, and the measured value of, the deviation from weighted shares at one parent, in units. */
export interface BoundMetrics {
  /** The number of peers, including unreachable ones, times `maxHoldingsPerPeer`, plus one quantum. */
  configuredWorstCase: number;
  /** The units that peers can still delegate at this parent, plus one quantum. */
  currentBound: number;
  /** The maximum of `weight * |v - V|` over the children with demand, where `V` is their virtual time. */
  observedDeviation: number;
}

export interface BoundInputs {
  peerCount: number;
  maxHoldingsPerPeer: number;
  delegableUnits: number;
  quantum: number;
  demandingChildren: readonly WeightedService[];
}

export function computeBoundMetrics(inputs: BoundInputs): BoundMetrics {
  const { peerCount, maxHoldingsPerPeer, delegableUnits, quantum, demandingChildren } = inputs;
  const virtualTime = getVirtualTime(demandingChildren, []);
  const getDeviation = (child: WeightedService): number => {
    if (!virtualTime) return 0;
    const idealService = createRatio(virtualTime.numerator * BigInt(child.weight), virtualTime.denominator);
    return Math.abs(subtractRatios(getTotalService(child), idealService).approximation);
  };
  return {
    configuredWorstCase: peerCount * maxHoldingsPerPeer + quantum,
    currentBound: delegableUnits + quantum,
    observedDeviation: demandingChildren.reduce(
      (maximum, child) => Math.max(maximum, getDeviation(child)),
      0,
    ),
  };
}
