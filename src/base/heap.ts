export interface ScheduledItem {
  dueAtMs: number;
  /** Tie-breaker for equal `dueAtMs`: the lower value is first. */
  sequenceNumber: number;
}

export function isDueEarlier(a: ScheduledItem, b: ScheduledItem): boolean {
  return a.dueAtMs === b.dueAtMs ? a.sequenceNumber < b.sequenceNumber : a.dueAtMs < b.dueAtMs;
}

/** A binary min-heap. */
export class Heap<T> {
  private items: T[] = [];
  private readonly isLess: (a: T, b: T) => boolean;

  constructor(isLess: (a: T, b: T) => boolean) {
    this.isLess = isLess;
  }

  get size(): number {
    return this.items.length;
  }

  peek(): T | undefined {
    return this.items[0];
  }

  push(item: T): void {
    this.siftUp(item, this.items.length);
  }

  /**
   * Removes the minimum. Moves the vacant index to a leaf, then sifts the last item up, which halves the
   * comparisons.
   */
  pop(): T | undefined {
    const { items } = this;
    const minItem = items[0];
    const lastItem = items.pop() as T;
    const { length } = items;
    if (length === 0) return minItem;
    let index = 0;
    for (let childIndex = 1; childIndex < length; childIndex = 2 * index + 1) {
      if (childIndex + 1 < length && this.isLess(items[childIndex + 1] as T, items[childIndex] as T))
        childIndex++;
      items[index] = items[childIndex] as T;
      index = childIndex;
    }
    this.siftUp(lastItem, index);
    return minItem;
  }

  /** Removes all items and returns them in unspecified order. */
  removeAllItems(): T[] {
    const { items } = this;
    this.items = [];
    return items;
  }

  private siftUp(item: T, startIndex: number): void {
    const { items } = this;
    let index = startIndex;
    while (index > 0) {
      const parentIndex = (index - 1) >> 1;
      const parent = items[parentIndex] as T;
      if (!this.isLess(item, parent)) break;
      items[index] = parent;
      index = parentIndex;
    }
    items[index] = item;
  }
}
