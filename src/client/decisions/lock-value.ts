import { createArgumentError } from '../../base/check.ts';
import { HeddleError } from '../../base/errors.ts';
import { VALUE_BYTES_MAX } from '../../protocol/limits.ts';
import type { RoomKeys } from '../../protocol/room-keys.ts';

export type ValueCipher = Pick<RoomKeys, 'encryptBytes' | 'decryptBytes'>;

const encodeBase64 = (bytes: Uint8Array): string =>
  btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(''));
const decodeBase64 = (base64: string): Uint8Array =>
  Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

/** Returns the empty string if `value` is undefined. */
function serializeValue(value: unknown): string {
  if (value === undefined) return '';
  const createValueError = () => createArgumentError('value', 'serializable as JSON', value);
  let json: string | undefined;
  try {
    json = JSON.stringify(value);
  } catch (cause) {
    throw Object.assign(createValueError(), { cause });
  }
  if (json === undefined) throw createValueError();
  return json;
}

/** Encodes `value` as the arbiter stores it: JSON, encrypted by `cipher` with `lockName` as associated data. */
export function encodeLockValue(
  cipher: ValueCipher | undefined,
  lockName: string,
  value: unknown,
): string | Promise<string> {
  const json = serializeValue(value);
  const bytes = new TextEncoder().encode(json);
  if (bytes.length > VALUE_BYTES_MAX) {
    const message = `value is over ${VALUE_BYTES_MAX} bytes as JSON (${bytes.length} bytes); store it elsewhere and push a reference.`;
    throw new HeddleError('limit-exceeded', message);
  }
  return cipher ? cipher.encryptBytes(bytes, `lock ${lockName}`).then(encodeBase64) : json;
}

export async function decodeLockValue(
  cipher: ValueCipher | undefined,
  lockName: string,
  encodedValue: string,
): Promise<unknown> {
  const bytes = cipher && (await cipher.decryptBytes(decodeBase64(encodedValue), `lock ${lockName}`));
  if (cipher && !bytes) {
    throw new HeddleError('storage-corrupt', `The stored value of lock "${lockName}" failed decryption.`);
  }
  const json = bytes ? new TextDecoder().decode(bytes) : encodedValue;
  return json === '' ? undefined : JSON.parse(json);
}
