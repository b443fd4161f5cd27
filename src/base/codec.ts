import { createDecoder, hasContent, readAny } from 'lib0/decoding';
import { createEncoder, toUint8Array, writeAny } from 'lib0/encoding';

/** Serializes `value` in lib0's self-describing binary format. lib0 is already a dependency of Yjs. */
export function encodeValue(value: unknown): Uint8Array {
  const encoder = createEncoder();
  writeAny(encoder, value as null);
  return toUint8Array(encoder);
}

/** Deserializes the output of `encodeValue`. Throws if `bytes` is malformed. */
export function decodeValue(bytes: Uint8Array): unknown {
  // Copies a partial view, because lib0 reads a truncated value past the view's end, into the shared buffer.
  const decoder = createDecoder(bytes.byteLength === bytes.buffer.byteLength ? bytes : new Uint8Array(bytes));
  const value: unknown = readAny(decoder);
  if (hasContent(decoder))
    throw new Error(`Unexpected trailing bytes at offset ${decoder.pos} of ${bytes.length}.`);
  return value;
}

/** Returns the 31-bit FNV-1a hash of the UTF-16 code units of `text`. For change detection; not cryptographic. */
export function hashString(text: string): number {
  let hashValue = 0x811c9dc5;
  for (let index = 0; index < text.length; index++)
    hashValue = Math.imul(hashValue ^ text.charCodeAt(index), 0x01000193);
  return hashValue >>> 1;
}
