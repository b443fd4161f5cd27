/** Deletes entries of `items` in insertion order until at most `maxSize` remain. */
export function evictOldest<Key>(items: Map<Key, unknown> | Set<Key>, maxSize: number): void {
  for (const key of items.keys()) {
    if (items.size <= maxSize) return;
    items.delete(key);
  }
}
