import { expect, it } from 'vitest';
import { computeRoomId, deriveRoomKeys } from './room-keys.ts';

const SECRET = 'the café on the corner';

it('derives equal keys for Unicode-equivalent secrets, and different keys for different secrets', async () => {
  const [roomKeys, equivalentKeys, otherKeys] = await Promise.all(
    [SECRET, SECRET.normalize('NFD'), `${SECRET}.`].map(deriveRoomKeys),
  );
  expect([equivalentKeys.id, equivalentKeys.ticket]).toEqual([roomKeys.id, roomKeys.ticket]);
  expect(otherKeys.id).not.toBe(roomKeys.id);
  expect(await computeRoomId(roomKeys.ticket)).toBe(roomKeys.id);
  expect(roomKeys.id).toMatch(/^[0-9a-f]{32}$/);
});

it('decrypts only unmodified ciphertext with the same key and additional data', async () => {
  const [roomKeys, otherKeys] = await Promise.all([SECRET, `${SECRET}.`].map(deriveRoomKeys));
  const plaintext = Uint8Array.of(1, 2, 3);
  const encryptedBytes = await roomKeys.encryptBytes(plaintext, 'a to b');
  expect(await roomKeys.decryptBytes(encryptedBytes, 'a to b')).toEqual(plaintext);
  expect(await roomKeys.encryptBytes(plaintext, 'a to b')).not.toEqual(encryptedBytes);
  const failedDecryptions = [
    roomKeys.decryptBytes(encryptedBytes, 'b to a'),
    otherKeys.decryptBytes(encryptedBytes, 'a to b'),
    roomKeys.decryptBytes(encryptedBytes.with(13, encryptedBytes[13] ^ 1), 'a to b'),
    roomKeys.decryptBytes(new Uint8Array(0), 'a to b'),
  ];
  expect(await Promise.all(failedDecryptions)).toEqual([undefined, undefined, undefined, undefined]);
});

it('rejects a short secret and omits it from the error message', async () => {
  const error = await deriveRoomKeys('hunter2').catch((cause) => cause);
  expect(error.code).toBe('invalid-argument');
  expect(error.message).not.toContain('hunter2');
});
