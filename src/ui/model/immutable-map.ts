/** Returns a copy of `map` in which `key` maps to `value`. */
export function setMapEntry<Key, Value>(
  map: ReadonlyMap<Key, Value>,
  key: Key,
  value: Value,
): Map<Key, Value> {
  return new Map(map).set(key, value);
}

/** Returns a copy of `map` without `key`. */
export function deleteMapEntry<Key, Value>(map: ReadonlyMap<Key, Value>, key: Key): Map<Key, Value> {
  const copy = new Map(map);
  copy.delete(key);
  return copy;
}
