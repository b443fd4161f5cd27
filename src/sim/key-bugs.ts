import { KeyPool } from '../arbiter/keys/key-pool.ts';
import { KeyStore } from '../arbiter/service/key-store.ts';
import { patchMethod } from './patch.ts';

export const KEY_BUGS: Record<string, () => () => void> = {
  'free-key-units-without-charge': () =>
    patchMethod(KeyPool.prototype, 'revokeLease', () => KeyPool.prototype.removeLease),
  'keep-key-holds-of-ended-lease': () => patchMethod(KeyStore.prototype, 'revokeHolds', () => () => {}),
};
