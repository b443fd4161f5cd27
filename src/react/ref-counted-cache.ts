import type { Unsubscribe } from '../base/emitter.ts';

/** Creates a resource that reports each state through `publishState`, and returns its dispose function. */
export type ResourceFactory<State> = (publishState: (state: State) => void) => () => unknown;

interface CacheEntry<State> {
  state: State | undefined;
  listeners: Set<() => void>;
  disposeResource?: () => unknown;
  disposeTimer?: ReturnType<typeof setTimeout>;
}

/**
 * Resources that components share. The first subscriber to a key creates its resource, which is disposed
 * `disposeDelayMs` after the last unsubscribes, because StrictMode and hot reload remount immediately.
 */
export class RefCountedCache<State> {
  private readonly entries = new Map<string, CacheEntry<State>>();
  private readonly disposeDelayMs: number;

  constructor(disposeDelayMs: number) {
    this.disposeDelayMs = disposeDelayMs;
  }

  getState(key: string): State | undefined {
    return this.entries.get(key)?.state;
  }

  subscribeToEntry(key: string, createResource: ResourceFactory<State>, listener: () => void): Unsubscribe {
    const entry = this.entries.get(key) ?? this.createEntry(key, createResource);
    clearTimeout(entry.disposeTimer);
    entry.listeners.add(listener);
    return () => {
      entry.listeners.delete(listener);
      if (entry.listeners.size > 0) return;
      entry.disposeTimer = setTimeout(() => {
        this.entries.delete(key);
        entry.disposeResource?.();
      }, this.disposeDelayMs);
    };
  }

  private createEntry(key: string, createResource: ResourceFactory<State>): CacheEntry<State> {
    const entry: CacheEntry<State> = { state: undefined, listeners: new Set() };
    entry.disposeResource = createResource((state) => {
      entry.state = state;
      for (const listener of entry.listeners) listener();
    });
    this.entries.set(key, entry);
    return entry;
  }
}
