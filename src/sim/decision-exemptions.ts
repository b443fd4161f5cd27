import type { ArbiterReply, LeaseStatus } from '../protocol/arbiter-replies.ts';
import type { ArbiterRequest } from '../protocol/arbiter-requests.ts';
import { LEASE_MS } from '../protocol/limits.ts';
import { patchMethod } from './patch.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';

/**
 * Returns a predicate that is true if `tab` both slept and had its wall clock stepped backward within the last
 * `leaseMs`. Neither of its clocks then shows the elapsed time, so it cannot detect the expiry of its lease.
 */
export function trackUndetectableSleep(tab: Tab, leaseMs = LEASE_MS): () => boolean {
  const { clock, device } = tab;
  let { sleptMs } = clock;
  let wallOffsetMs = device.wallOffsetMs;
  let lastSleepAtMs = Number.NEGATIVE_INFINITY;
  let lastBackwardStepAtMs = Number.NEGATIVE_INFINITY;
  const sampleClocks = (): number => {
    const nowMs = clock.now();
    if (clock.sleptMs > sleptMs + 1) lastSleepAtMs = nowMs;
    if (device.wallOffsetMs < wallOffsetMs) lastBackwardStepAtMs = nowMs;
    sleptMs = clock.sleptMs;
    wallOffsetMs = device.wallOffsetMs;
    return nowMs;
  };
  patchMethod(clock, 'wall', (readWallClock) => () => {
    sampleClocks();
    return readWallClock.call(clock);
  });
  return () => sampleClocks() - Math.min(lastSleepAtMs, lastBackwardStepAtMs) < leaseMs;
}

/**
 * Returns a live set of the grants and terms committed after a store loss, and before the arbiter replied to any
 * member that reported an earlier era. Only these may be lower than earlier tokens, whenever they are delivered.
 */
export function trackUnfencedGrants(simulation: Simulation): Set<number> {
  const unfencedTokens = new Set<number>();
  const reportedEraByRequest = new Map<string, string | null>();
  const fencedEras = new Set<string>();
  patchMethod(simulation, 'transmitMessage', (transmitMessage) => (tab, message, deliverMessage) => {
    const request = message as ArbiterRequest;
    const { epoch, id, result } = message as ArbiterReply;
    const requestKey = `${tab.id} ${epoch} ${id}`;
    const replyEra = (result as LeaseStatus | undefined)?.era;
    if (request.op === 'sync') reportedEraByRequest.set(requestKey, request.era);
    else if (replyEra && (reportedEraByRequest.get(requestKey) ?? replyEra) !== replyEra)
      fencedEras.add(replyEra);
    transmitMessage.call(simulation, tab, message, deliverMessage);
  });
  patchMethod(simulation.store, 'commitRoom', (commitChange) => (roomId, change, ...otherArguments) => {
    const isUnfenced = simulation.storeWasLost && !fencedEras.has(change.base.era);
    for (const [, pageJson] of isUnfenced ? change.writes : []) {
      const { grant, term }: { grant?: number; term?: number } =
        pageJson === null ? {} : JSON.parse(pageJson)[1];
      unfencedTokens.add(grant ?? term ?? 0);
    }
    return commitChange(roomId, change, ...otherArguments);
  });
  return unfencedTokens;
}
