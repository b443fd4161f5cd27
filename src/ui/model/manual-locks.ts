import type { Cluster, LockContext } from '../../platform/browser/index.ts';
import { type ActionOutcome, createErrorOutcome } from './action-outcome.ts';
import { deleteMapEntry, setMapEntry } from './immutable-map.ts';
import type { ConsoleStores, Petition } from './stores.ts';

interface LockRequest {
  abortController: AbortController;
  heldLock?: { push: LockContext['push']; release(): void };
}

/** Executes the Decisions panel's lock actions. Each lock routine runs until `releaseLock` or an abort. */
export class ManualLocks {
  private readonly requestsByName = new Map<string, LockRequest>();
  private readonly cluster: Cluster;
  private readonly store: ConsoleStores['decisions'];

  constructor(cluster: Cluster, store: ConsoleStores['decisions']) {
    this.cluster = cluster;
    this.store = store;
  }

  async acquireLock(name: string): Promise<void> {
    if (this.requestsByName.has(name)) return;
    const request: LockRequest = { abortController: new AbortController() };
    const holdLock = ({ grant, value, predecessor, push, signal }: LockContext): Promise<void> =>
      new Promise((release) => {
        request.heldLock = { push, release };
        signal.addEventListener('abort', () => release());
        this.setPetition(name, { isHeld: true, grant, value, predecessor });
      });
    this.requestsByName.set(name, request);
    this.setPetition(name, { isHeld: false });
    this.setOutcome(undefined);
    try {
      await this.cluster.lock(name, holdLock, { signal: request.abortController.signal });
    } catch (error) {
      if (!request.abortController.signal.aborted) this.setOutcome(createErrorOutcome(error));
    }
    this.requestsByName.delete(name);
    this.store.setState(({ petitions }) => ({ petitions: deleteMapEntry(petitions, name) }));
  }

  async pushValue(name: string, value: string): Promise<void> {
    const heldLock = this.requestsByName.get(name)?.heldLock;
    if (!heldLock) return;
    this.setOutcome({ isError: false, text: 'Waiting for the arbiter to store the value.' });
    try {
      await heldLock.push(value);
      this.setOutcome({ isError: false, text: 'Pushed. The next holder receives this value.' });
    } catch (error) {
      this.setOutcome(createErrorOutcome(error));
    }
  }

  /** Releases lock `name` if this tab holds it, otherwise cancels the queued request. */
  releaseLock(name: string): void {
    const request = this.requestsByName.get(name);
    if (request?.heldLock) request.heldLock.release();
    else request?.abortController.abort();
    this.setOutcome(undefined);
  }

  releaseAllLocks(): void {
    for (const name of this.requestsByName.keys()) this.releaseLock(name);
  }

  private setPetition(name: string, petition: Petition): void {
    this.store.setState(({ petitions }) => ({ petitions: setMapEntry(petitions, name, petition) }));
  }

  setOutcome(lockOutcome: ActionOutcome | undefined): void {
    this.store.setState({ lockOutcome });
  }
}
