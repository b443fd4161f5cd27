import { createSeededRandom } from '../../src/base/random.ts';
import { type Range, sampleRange } from '../providers/workload.ts';

export const MEMBER_NAMES = ['process-0', 'process-1', 'process-2', 'tab-0', 'tab-1', 'tab-2'];
/** No fault starts later in a round. */
const FAULT_PERIOD_MS = 20_000;
const GAP_MS: Range = [500, 14_000];
/** About half of the faults outlast the lease. */
const DURATION_MS: Range = [100, 8000];

const FAULT_KINDS = {
  process: ['kill', 'kill-and-erase', 'leave', 'freeze', 'isolate', 'partition'],
  tab: ['kill', 'close', 'leave', 'freeze', 'isolate', 'partition'],
  server: ['kill', 'stop'],
  network: ['drop-udp'],
} as const;

export interface Fault {
  /** A member's name, `server` or `network`. */
  target: string;
  kind: (typeof FAULT_KINDS)[keyof typeof FAULT_KINDS][number];
  /** The time from the start of the round. */
  offsetMs: number;
  durationMs: number;
  /** The members that a `partition` cuts off from `target`. */
  peerNames?: string[];
}

/** Returns a function that plans the faults of the next round. Only the faults of different targets overlap. */
export function createFaultPlanner(seed: number): () => Fault[] {
  const random = createSeededRandom(seed);
  const sampleMs = (range: Range): number => Math.round(sampleRange(random, range));
  function planTarget(target: string): Fault[] {
    const kinds = FAULT_KINDS[target.split('-')[0] as keyof typeof FAULT_KINDS];
    const faults: Fault[] = [];
    for (let offsetMs = sampleMs(GAP_MS); offsetMs < FAULT_PERIOD_MS; offsetMs += sampleMs(GAP_MS)) {
      const fault: Fault = {
        target,
        kind: kinds[Math.floor(random() * kinds.length)],
        offsetMs,
        durationMs: sampleMs(DURATION_MS),
      };
      if (fault.kind === 'partition')
        fault.peerNames = MEMBER_NAMES.filter((name) => name !== target && random() < 0.6);
      faults.push(fault);
      offsetMs += fault.durationMs;
    }
    return faults;
  }
  return () => [...MEMBER_NAMES, 'server', 'network'].flatMap(planTarget);
}
