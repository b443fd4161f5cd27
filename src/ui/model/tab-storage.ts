const KEY_PREFIX = 'heddle-console/v1/tab/';

/** `JSON.stringify` writes `leaseMs: Infinity` as null, but `JSON.parse` reads the literal 1e999 as Infinity. */
export function serializeValue(value: unknown): string {
  const { rawJSON } = JSON as JSON & { rawJSON(text: string): unknown };
  return JSON.stringify(value, (_key, field) =>
    field === Number.POSITIVE_INFINITY ? rawJSON('1e999') : field,
  );
}

/** Stores `value` for the next page load of this tab. */
export function saveTabValue(key: string, value: unknown): void {
  sessionStorage.setItem(KEY_PREFIX + key, serializeValue(value));
}

export function readTabValue<Value>(key: string): Value | undefined {
  const json = sessionStorage.getItem(KEY_PREFIX + key);
  return json === null ? undefined : JSON.parse(json);
}

/** Reads and deletes the value under `key`, so that a duplicated tab does not receive a copy. */
export function takeTabValue<Value>(key: string): Value | undefined {
  const value = readTabValue<Value>(key);
  sessionStorage.removeItem(KEY_PREFIX + key);
  return value;
}
