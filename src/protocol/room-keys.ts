import { toHexString } from 'lib0/buffer';
import { encodeUtf8 } from 'lib0/string';
import { HeddleError } from '../base/errors.ts';

export const SECRET_LENGTH_MIN = 16;

const NONCE_BYTES = 12;
const TAG_BYTES = 16;
const ROOM_ID_BYTES = 16;

/** Values derived from a room's secret. The secret cannot be recovered from them. */
export interface RoomKeys {
  /** 32 hex digits: a hash of `ticket`. It grants no access, so it is safe in logs, keys and lock names. */
  readonly id: string;
  /** 64 hex digits: the credential sent to the server on joining. It cannot decrypt packets. */
  readonly ticket: string;
  /** Encrypts `plaintext` with AES-GCM. Decryption requires the same `additionalData`. */
  encryptBytes(plaintext: Uint8Array, additionalData: string): Promise<Uint8Array>;
  /** Resolves to undefined if `encryptedBytes` was modified, or encrypted with another key or `additionalData`. */
  decryptBytes(encryptedBytes: Uint8Array, additionalData: string): Promise<Uint8Array | undefined>;
}

export async function computeRoomId(ticket: string): Promise<string> {
  return toHexString(
    new Uint8Array(await crypto.subtle.digest('SHA-256', encodeUtf8(ticket)), 0, ROOM_ID_BYTES),
  );
}

export async function deriveRoomKeys(secret: string): Promise<RoomKeys> {
  if (typeof secret !== 'string' || secret.length < SECRET_LENGTH_MIN) {
    // The message omits the value of `secret`, because errors are written to logs.
    throw new HeddleError(
      'invalid-argument',
      `room must be a secret of ${SECRET_LENGTH_MIN} or more characters, such as crypto.randomUUID().`,
    );
  }
  const { subtle } = crypto;
  if (!subtle) {
    throw new HeddleError(
      'insecure-context',
      'crypto.subtle is undefined: Heddle requires HTTPS or localhost. Serve this page over https:// (heddle serve --https generates a certificate).',
    );
  }
  // Normalizes `secret` to NFC, because input methods encode accented characters differently.
  const keyMaterial = await subtle.importKey('raw', encodeUtf8(secret.normalize()), 'HKDF', false, [
    'deriveBits',
    'deriveKey',
  ]);
  const createHkdfParams = (info: string): HkdfParams => ({
    name: 'HKDF',
    hash: 'SHA-256',
    salt: encodeUtf8('heddle room'),
    info: encodeUtf8(info),
  });
  const [ticketBits, encryptionKey] = await Promise.all([
    subtle.deriveBits(createHkdfParams('ticket'), keyMaterial, 256),
    subtle.deriveKey(createHkdfParams('seal'), keyMaterial, { name: 'AES-GCM', length: 256 }, false, [
      'encrypt',
      'decrypt',
    ]),
  ]);
  const ticket = toHexString(new Uint8Array(ticketBits));
  const createGcmParams = (nonce: Uint8Array, additionalData: string): AesGcmParams => ({
    name: 'AES-GCM',
    iv: nonce as BufferSource,
    additionalData: encodeUtf8(additionalData),
  });
  return {
    id: await computeRoomId(ticket),
    ticket,
    async encryptBytes(plaintext, additionalData) {
      const nonce = crypto.getRandomValues(new Uint8Array(NONCE_BYTES));
      const ciphertext = await subtle.encrypt(
        createGcmParams(nonce, additionalData),
        encryptionKey,
        plaintext as BufferSource,
      );
      const encryptedBytes = new Uint8Array(NONCE_BYTES + ciphertext.byteLength);
      encryptedBytes.set(nonce);
      encryptedBytes.set(new Uint8Array(ciphertext), NONCE_BYTES);
      return encryptedBytes;
    },
    async decryptBytes(encryptedBytes, additionalData) {
      if (encryptedBytes.length < NONCE_BYTES + TAG_BYTES) return undefined;
      const params = createGcmParams(encryptedBytes.subarray(0, NONCE_BYTES), additionalData);
      const ciphertext = encryptedBytes.subarray(NONCE_BYTES) as BufferSource;
      try {
        return new Uint8Array(await subtle.decrypt(params, encryptionKey, ciphertext));
      } catch (error) {
        // WebCrypto reports an authentication failure as `OperationError`.
        if ((error as Error).name === 'OperationError') return undefined;
        throw error;
      }
    },
  };
}
