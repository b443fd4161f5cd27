import type { PathBalance } from '../ledger/row.ts';

export interface Earmark {
  id: number;
  units: number;
  /** Undefined while the bucket is empty. */
  balance: PathBalance | undefined;
}

const createBucket = (): Earmark => ({ id: 0, units: 0, balance: undefined });

/**
 * Open reservations by id. Ids increase and are never reused. The low bits of an id index a table with a load
 * factor of at most 0.5, which is several times faster than a Map under constant insertion and deletion.
 */
export class ReservationTable {
  private buckets = Array.from({ length: 16 }, createBucket);
  private lastId: number;
  private openCount = 0;

  /** Each epoch uses a different id range, so that an id from before a restart is unknown. */
  constructor(epoch: number) {
    this.lastId = (Math.max(0, epoch - 1) % 4096) * 2 ** 40;
  }

  addEarmark(balance: PathBalance, units: number): number {
    if (2 * ++this.openCount > this.buckets.length) this.doubleCapacity();
    let earmark = this.getBucket(++this.lastId);
    while (earmark.balance) earmark = this.getBucket(++this.lastId);
    earmark.id = this.lastId;
    earmark.units = units;
    earmark.balance = balance;
    return this.lastId;
  }

  findEarmark(id: number): Earmark | undefined {
    const earmark = this.getBucket(id);
    return earmark.id === id && earmark.balance ? earmark : undefined;
  }

  removeEarmark(earmark: Earmark): void {
    earmark.balance = undefined;
    this.openCount--;
  }

  private getBucket(id: number): Earmark {
    return this.buckets[id & (this.buckets.length - 1)] as Earmark;
  }

  private doubleCapacity(): void {
    const oldBuckets = this.buckets;
    this.buckets = Array.from({ length: 2 * oldBuckets.length }, createBucket);
    for (const earmark of oldBuckets) if (earmark.balance) Object.assign(this.getBucket(earmark.id), earmark);
  }
}
