import { Heap } from '../base/heap.ts';
import { addRatios, createRatio, type Ratio, subtractRatios, ZERO_RATIO } from '../ledger/ratio.ts';
import { compareById } from '../ledger/topology.ts';
import {
  compareVirtualService,
  getTotalService,
  RELATIVE_ERROR_MAX,
  type WeightedService,
} from './virtual-time.ts';

export interface EevdfEntry extends WeightedService {
  readonly id: string;
  service: number;
  /** The size of the entry's next grant, or 0 if the entry is not in the queue. */
  grantUnits: number;
}

/** Fractions whose terms are within these limits have the same order and equality as their float values. */
const EXACT_KEY_TERM_MAX = { numerator: 2 ** 40, denominator: 2 ** 11 };

/** An entry in a heap, ordered by `v + extraService / weight` and then by id. */
class HeapNode<QueueEntry extends EevdfEntry> {
  sortKey = 0.5;
  extraService = 0;
  /** Whether `sortKey` is within `EXACT_KEY_TERM_MAX`. Ties are frequent, and two such keys need no bigint. */
  isKeyExact = false;
  readonly entry: QueueEntry;
  readonly idRank: number;

  constructor(entry: QueueEntry, idRank: number) {
    this.entry = entry;
    this.idRank = idRank;
  }

  updateKey(extraService: number): this {
    const { service, baseService, weight } = this.entry;
    const numerator = service + baseService.approximation + extraService;
    this.sortKey = numerator / weight;
    this.extraService = extraService;
    this.isKeyExact =
      baseService.isSafeInteger &&
      numerator <= EXACT_KEY_TERM_MAX.numerator &&
      weight <= EXACT_KEY_TERM_MAX.denominator;
    return this;
  }
}

function isNodeLess(a: HeapNode<EevdfEntry>, b: HeapNode<EevdfEntry>): boolean {
  const comparison =
    a.isKeyExact && b.isKeyExact
      ? a.sortKey - b.sortKey
      : compareVirtualService(a.entry, a.extraService, b.entry, b.extraService);
  return comparison === 0 ? a.idRank < b.idRank : comparison < 0;
}

/**
 * An EEVDF run queue over the children of one parent, at O(log n) per grant. The virtual time `V` is the
 * weighted mean of the entries' `v`. An entry is eligible if `v <= V`, and the queue selects the eligible entry
 * with the least `(v + grantUnits / weight, id)`.
 */
export class EevdfQueue<QueueEntry extends EevdfEntry> {
  /** Ordered by virtual deadline. Removing an entry can decrease `V`, so `selectNext` rechecks the top node. */
  private readonly eligibleNodes = new Heap<HeapNode<QueueEntry>>(isNodeLess);
  private readonly ineligibleNodes = new Heap<HeapNode<QueueEntry>>(isNodeLess);
  private totalWeight = 0;
  private totalService = 0;
  private totalBaseService = 0;
  private hasFractionalBase = false;
  /** The maximum values of the float totals so far, which bound their rounding error. */
  private peakWeight = 0;
  private peakService = 0;
  /** The totals in exact arithmetic. Computed by the first `isExactlyEligible` call, then kept up to date. */
  private exactTotals: { service: Ratio; weight: bigint } | undefined;
  private readonly entries: readonly QueueEntry[];

  constructor(entries: readonly QueueEntry[]) {
    this.entries = entries;
    const queuedEntries = entries.filter((entry) => entry.grantUnits > 0).sort(compareById);
    for (const entry of queuedEntries) this.updateTotals(entry, 1);
    this.peakWeight = this.totalWeight;
    this.peakService = this.totalService + this.totalBaseService;
    for (const [idRank, entry] of queuedEntries.entries()) this.insertNode(new HeapNode(entry, idRank));
  }

  /** Returns the next entry to serve. It remains in the queue until `recordService`. */
  selectNext(): QueueEntry | undefined {
    const { eligibleNodes, ineligibleNodes } = this;
    for (
      let node = ineligibleNodes.peek();
      node && this.isEligible(node.entry);
      node = ineligibleNodes.peek()
    ) {
      ineligibleNodes.pop();
      eligibleNodes.push(node.updateKey(node.entry.grantUnits));
    }
    for (let node = eligibleNodes.peek(); node && !this.isEligible(node.entry); node = eligibleNodes.peek()) {
      eligibleNodes.pop();
      ineligibleNodes.push(node.updateKey(0));
    }
    return eligibleNodes.peek()?.entry;
  }

  /** Adds `units` to the service of the last selected entry. A `nextGrantUnits` of 0 removes the entry. */
  recordService(units: number, nextGrantUnits: number): void {
    const node = this.eligibleNodes.pop() as HeapNode<QueueEntry>;
    const { entry } = node;
    entry.service += units;
    entry.grantUnits = nextGrantUnits;
    this.totalService += units;
    this.peakService += units;
    if (this.exactTotals)
      this.exactTotals.service = addRatios(this.exactTotals.service, createRatio(BigInt(units)));
    if (nextGrantUnits === 0) this.updateTotals(entry, -1);
    else this.insertNode(node);
  }

  /** Limits every entry's `grantUnits` to `maxUnits`, which must be positive. */
  capGrants(maxUnits: number): void {
    for (const entry of this.entries) entry.grantUnits = Math.min(entry.grantUnits, maxUnits);
    for (const node of this.eligibleNodes.removeAllItems()) this.insertNode(node);
  }

  private insertNode(node: HeapNode<QueueEntry>): void {
    if (this.isEligible(node.entry)) this.eligibleNodes.push(node.updateKey(node.entry.grantUnits));
    else this.ineligibleNodes.push(node.updateKey(0));
  }

  private updateTotals(entry: QueueEntry, sign: 1 | -1): void {
    this.totalWeight += sign * entry.weight;
    this.totalService += sign * entry.service;
    this.totalBaseService += sign * entry.baseService.approximation;
    this.hasFractionalBase ||= !entry.baseService.isSafeInteger;
    if (!this.exactTotals) return;
    this.exactTotals.service = subtractRatios(this.exactTotals.service, getTotalService(entry));
    this.exactTotals.weight -= BigInt(entry.weight);
  }

  private isEligible(entry: QueueEntry): boolean {
    const entryService = entry.service + entry.baseService.approximation;
    const difference =
      entryService * this.totalWeight - (this.totalService + this.totalBaseService) * entry.weight;
    const magnitude = entryService * this.peakWeight + this.peakService * entry.weight;
    if (!this.hasFractionalBase && magnitude <= Number.MAX_SAFE_INTEGER) return difference <= 0;
    if (Math.abs(difference) > magnitude * this.entries.length * RELATIVE_ERROR_MAX) return difference < 0;
    return this.isExactlyEligible(entry);
  }

  private isExactlyEligible(entry: QueueEntry): boolean {
    const queuedEntries = this.exactTotals ? [] : this.entries.filter((sibling) => sibling.grantUnits > 0);
    this.exactTotals ??= {
      service: queuedEntries.reduce((sum, sibling) => addRatios(sum, getTotalService(sibling)), ZERO_RATIO),
      weight: queuedEntries.reduce((sum, { weight }) => sum + BigInt(weight), 0n),
    };
    const { numerator, denominator } = getTotalService(entry);
    const { service: totalService, weight: totalWeight } = this.exactTotals;
    return (
      numerator * totalService.denominator * totalWeight <=
      totalService.numerator * denominator * BigInt(entry.weight)
    );
  }
}
