import { Heap } from '../../base/heap.ts';
import { CLOSED, DEFERRED, type ReservationRequest, WAITING } from '../../protocol/reservation-request.ts';
import { CostTally } from './cost-tally.ts';

function hasLowerCost(left: ReservationRequest, right: ReservationRequest): boolean {
  return left.cost === right.cost ? left.sequenceNumber < right.sequenceNumber : left.cost < right.cost;
}

/** The waiting requests of one lane. FIFO, except that requests above the reachable units are deferred. */
export class WaitQueue extends CostTally {
  private head: ReservationRequest | undefined;
  private tail: ReservationRequest | undefined;
  /** Lowest cost first. Removal is lazy: an entry stays until it reaches the top or the heap is compacted. */
  private readonly deferredHeap = new Heap(hasLowerCost);
  private deferredCount = 0;
  private deferredUnits = 0;
  private nextSequenceNumber = 0;

  addRequest(request: ReservationRequest): void {
    request.state = WAITING;
    request.sequenceNumber = this.nextSequenceNumber++;
    request.previous = this.tail;
    if (this.tail) this.tail.next = request;
    else this.head = request;
    this.tail = request;
    this.updateTotals(request.cost, 1);
  }

  removeRequest(request: ReservationRequest): void {
    const wasDeferred = request.state === DEFERRED;
    request.state = CLOSED;
    this.updateTotals(request.cost, -1);
    if (!wasDeferred) {
      this.unlinkRequest(request);
      return;
    }
    this.deferredCount--;
    this.deferredUnits -= request.cost;
    if (this.deferredHeap.size > 2 * this.deferredCount) this.compactHeap();
  }

  /** Returns the next request whose cost is at most `reachableUnits`, and defers the larger ones before it. */
  selectNextRequest(reachableUnits: number): ReservationRequest | undefined {
    const { deferredHeap } = this;
    for (let request = deferredHeap.peek(); request; request = deferredHeap.peek()) {
      if (request.state !== DEFERRED) deferredHeap.pop();
      else if (request.cost <= reachableUnits) return request;
      else break;
    }
    for (let request = this.head; request && request.cost > reachableUnits; request = this.head) {
      this.unlinkRequest(request);
      request.state = DEFERRED;
      deferredHeap.push(request);
      this.deferredCount++;
      this.deferredUnits += request.cost;
      request.onStateChange();
    }
    return this.head;
  }

  /** Totals the requests that contend for units; deferred ones count only if `nextRequest` is one of them. */
  getContendingTotals(nextRequest: ReservationRequest): [requestCount: number, units: number] {
    if (nextRequest.state === DEFERRED) return [this.requestCount, this.totalUnits];
    return [this.requestCount - this.deferredCount, this.totalUnits - this.deferredUnits];
  }

  /** The arrival of the first request, or of the next deferred one if that is earlier; Infinity if there is none. */
  getOldestSeconds(): number {
    const deferredRequest = this.deferredCount > 0 ? this.deferredHeap.peek() : undefined;
    return Math.min(
      ...[this.head, deferredRequest].map(
        (request) => request?.enqueuedAtSeconds ?? Number.POSITIVE_INFINITY,
      ),
    );
  }

  listRequests(): ReservationRequest[] {
    const requests = this.compactHeap();
    for (let request = this.head; request; request = request.next) requests.push(request);
    return requests;
  }

  /** Deletes removed requests from the heap, and returns the remaining ones. */
  private compactHeap(): ReservationRequest[] {
    const requests = this.deferredHeap.removeAllItems().filter(({ state }) => state === DEFERRED);
    for (const request of requests) this.deferredHeap.push(request);
    return requests;
  }

  private unlinkRequest(request: ReservationRequest): void {
    const { previous, next } = request;
    if (previous) previous.next = next;
    else this.head = next;
    if (next) next.previous = previous;
    else this.tail = previous;
    request.previous = undefined;
    request.next = undefined;
  }
}
