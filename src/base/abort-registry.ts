export interface Abortable {
  abort(signal: AbortSignal): void;
}

/** Registers one listener per signal for any number of items, which avoids Node's MaxListenersExceededWarning. */
export class AbortRegistry {
  private readonly itemsBySignal = new Map<AbortSignal, Set<Abortable>>();

  registerItem(signal: AbortSignal, item: Abortable): void {
    if (this.itemsBySignal.get(signal)?.add(item)) return;
    this.itemsBySignal.set(signal, new Set([item]));
    signal.addEventListener('abort', this);
  }

  unregisterItem(signal: AbortSignal, item: Abortable): void {
    const items = this.itemsBySignal.get(signal);
    if (!items?.delete(item) || items.size > 0) return;
    this.itemsBySignal.delete(signal);
    signal.removeEventListener('abort', this);
  }

  handleEvent({ target }: Event): void {
    const signal = target as AbortSignal;
    for (const item of this.itemsBySignal.get(signal) ?? []) item.abort(signal);
  }
}
