/** The members of a parsed JSON value. A body comes from outside, so each member is checked where it is read. */
export type JsonObject = { readonly [key: string]: unknown };

/** Returns `value` if it is an object or array, and otherwise an empty object. */
export function toObject(value: unknown): JsonObject {
  return typeof value === 'object' && value !== null ? (value as JsonObject) : {};
}

/** Returns the first of `values` that is a non-negative safe integer. */
export function findCount(...values: unknown[]): number | undefined {
  return values.find((value) => Number.isSafeInteger(value) && (value as number) >= 0) as number | undefined;
}

/** Returns undefined if `text` is not JSON. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
}
