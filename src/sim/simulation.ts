import { type Arbiter, createArbiter } from '../arbiter/service/arbiter.ts';
import { createMemoryStore, type MemoryStore } from '../arbiter/service/memory-store.ts';
import { decodeEra } from '../arbiter/service/store.ts';
import { Emitter } from '../base/emitter.ts';
import { createManualClock } from '../base/manual-clock.ts';
import { createSeededRandom, type Random } from '../base/random.ts';
import { DEFAULT_TUNING } from '../budget/model/tuning.ts';
import type { ArbiterReply } from '../protocol/arbiter-replies.ts';
import type { ArbiterRequest } from '../protocol/arbiter-requests.ts';
import { LEASE_MS } from '../protocol/limits.ts';
import { createMemoryNetwork, type LinkConditions, type MemoryNetwork } from '../seam/memory.ts';
import { Device } from './disk.ts';
import type { ShardDirectory } from './shard-directory.ts';
import { Tab } from './tab.ts';

/** Resolves when the microtask queue is empty: a tick queued from a microtask runs only after that. */
async function drainMicrotasks(): Promise<void> {
  await undefined;
  await new Promise((resolve) => process.nextTick(resolve));
}

function rethrowError(error: unknown): never {
  throw error;
}

function getRequestKey(tab: Tab, { epoch, id }: ArbiterRequest | ArbiterReply): string {
  return `${tab.id} ${epoch} ${id}`;
}

/** A simulated room. `seed` determines every delay, packet loss and random choice. */
export class Simulation {
  readonly clock = createManualClock({ settle: drainMicrotasks });
  readonly random: Random;
  readonly network: MemoryNetwork;
  readonly store: MemoryStore;
  /** The tabs that have not terminated. */
  readonly tabs = new Set<Tab>();
  /** A description of each invariant violation so far. */
  readonly violations: string[] = [];
  /** Undefined while the server is stopped. */
  arbiter: Arbiter | undefined;
  /** If it is set before the first tab opens, the room is sharded. Otherwise it is one mesh, as with no server. */
  shardDirectory: ShardDirectory | undefined;
  serverStartedAtMs = 0;
  storeLossCount = 0;
  /** The total length of the messages to and from the arbiter. */
  arbiterBytes = 0;
  /** The monotonic clock of each new tab runs fast or slow by at most `clockDriftMax`. */
  clockDriftMax = 0;
  /** Emitted when a tab sends a request, whether or not it is delivered. */
  readonly arbiterRequests = new Emitter<[Tab, ArbiterRequest]>(rethrowError);
  /** Emitted when the arbiter sends the reply to a request, whether or not it is delivered. */
  readonly arbiterReplies = new Emitter<[Tab, ArbiterRequest, ArbiterReply]>(rethrowError);
  private readonly requestsByKey = new Map<string, ArbiterRequest>();
  tuning = DEFAULT_TUNING;
  private conditions: Partial<LinkConditions> = {};
  readonly seed: number;

  private constructor(seed: number) {
    this.seed = seed;
    this.random = createSeededRandom(seed);
    this.network = createMemoryNetwork({ clock: this.clock, seed });
    this.store = createMemoryStore(this.clock);
  }

  /** Returns a simulation in which the arbiter's startup grace period has elapsed. */
  static async create(seed: number): Promise<Simulation> {
    const simulation = new Simulation(seed);
    simulation.startServer();
    await simulation.clock.advance(LEASE_MS + 1);
    return simulation;
  }

  get storeWasLost(): boolean {
    return this.storeLossCount > 0;
  }

  /** The time at which the grace period of the store's current era ends. The server must be running. */
  getGraceEndMs(): number {
    const eraText = this.store.disk.metadata.get('era');
    return (eraText ? decodeEra(eraText).sinceMs : this.clock.now()) + LEASE_MS;
  }

  /** Returns a uniformly random integer from `min` to `max`, inclusive. */
  drawInteger(min: number, max: number): number {
    return min + Math.floor(this.random() * (max - min + 1));
  }

  drawBoolean(probability: number): boolean {
    return this.random() < probability;
  }

  pickItem<T>(items: Iterable<T>): T | undefined {
    const candidates = [...items];
    return candidates[this.drawInteger(0, candidates.length - 1)];
  }

  checkInvariant(isSatisfied: boolean, describeViolation: () => string): void {
    if (!isSatisfied) this.violations.push(`At ${Math.round(this.clock.now())} ms: ${describeViolation()}`);
  }

  /** Resolves when the tab has joined. The caller must advance the clock. */
  openTab(device = new Device(), recover: 'automatic' | 'manual' = 'automatic'): Promise<Tab> {
    const tab = new Tab(this, device);
    this.tabs.add(tab);
    return tab.joinRoom(recover).catch((error) => {
      tab.crash();
      throw error;
    });
  }

  /** Advances the clock until `isSatisfied` returns true. Resolves to false after `timeoutMs`. */
  async advanceUntil(isSatisfied: () => boolean, timeoutMs: number, stepMs = 10): Promise<boolean> {
    for (let elapsedMs = 0; !isSatisfied(); elapsedMs += stepMs) {
      if (elapsedMs >= timeoutMs) return false;
      await this.clock.advance(stepMs);
    }
    return true;
  }

  /** Advances the clock until `promise` settles. Throws after `timeoutMs`. */
  async runUntilSettled<T>(promise: Promise<T>, timeoutMs = 60_000, stepMs = 1): Promise<T> {
    let isSettled = false;
    const markSettled = (): void => {
      isSettled = true;
    };
    promise.then(markSettled, markSettled);
    if (!(await this.advanceUntil(() => isSettled, timeoutMs, stepMs)))
      throw new Error(`The promise is still pending after ${timeoutMs} ms.`);
    return promise;
  }

  /** Applies `conditions` to both the mesh links and the arbiter connections. */
  setConditions(conditions: Partial<LinkConditions>): void {
    this.conditions = conditions;
    this.network.setConditions(conditions);
  }

  /** Must be called after the `partitionIndex` of a tab changes. */
  applyPartitions(): void {
    const partitions: string[][] = [[], [], [], []];
    for (const { id, partitionIndex } of this.tabs) partitions[partitionIndex]?.push(id);
    this.network.partition(partitions);
  }

  /** Removes all partitions and one-way link failures. */
  healNetwork(): void {
    this.network.heal();
    for (const tab of this.tabs) {
      const wasPartitioned = tab.partitionIndex !== 0;
      tab.partitionIndex = 0;
      if (wasPartitioned) tab.reconnectArbiter();
    }
    this.applyPartitions();
  }

  startServer(): void {
    if (this.arbiter) return;
    this.serverStartedAtMs = this.clock.now();
    const { store, clock, random } = this;
    const reportError = (error: unknown): void =>
      this.checkInvariant(false, () => `The arbiter failed: ${error}`);
    this.arbiter = createArbiter({
      store,
      clock,
      random,
      onError: reportError,
      onMalformed: () => reportError('a malformed message'),
    });
    for (const tab of this.tabs) tab.reconnectArbiter();
  }

  stopServer(shouldEraseStore: boolean): void {
    this.arbiter?.close();
    this.arbiter = undefined;
    for (const tab of this.tabs) tab.reconnectArbiter();
    if (shouldEraseStore) this.store.eraseData();
    this.storeLossCount += Number(shouldEraseStore);
  }

  observeRequest(tab: Tab, request: ArbiterRequest): void {
    if (this.arbiterReplies.listenerCount > 0) this.requestsByKey.set(getRequestKey(tab, request), request);
    this.arbiterRequests.emit(tab, request);
  }

  observeReply(tab: Tab, reply: ArbiterReply): void {
    const request = this.requestsByKey.get(getRequestKey(tab, reply));
    if (request) this.arbiterReplies.emit(tab, request, reply);
  }

  /** Transmits `message` between `tab` and the arbiter, in either direction, under the current link conditions. */
  transmitMessage(tab: Tab, message: unknown, deliverMessage: (messageCopy: unknown) => void): void {
    const { latencyMs = 1, jitterMs = 0, lossRate = 0, duplicateRate = 0 } = this.conditions;
    const messageJson = JSON.stringify(message);
    this.arbiterBytes += messageJson.length;
    for (let copyCount = this.drawBoolean(duplicateRate) ? 2 : 1; copyCount > 0; copyCount--) {
      if (tab.partitionIndex !== 0 || this.drawBoolean(lossRate)) continue;
      this.clock.after(
        tab.arbiterDelayMs + latencyMs + jitterMs * this.random(),
        () => tab.partitionIndex === 0 && deliverMessage(JSON.parse(messageJson)),
      );
    }
  }
}
