import { PageTable } from '../arbiter/service/pages.ts';
import { ElectionHandle } from '../client/decisions/election-handle.ts';
import { LockHandle } from '../client/decisions/lock-handle.ts';
import { SlotHandle } from '../client/decisions/slot-handles.ts';
import { patchMethod } from './patch.ts';

/** Makes the arbiter reset `page[tokenKey]` to 0 whenever `page[ownerKey]` is null. */
function injectTokenReset(tokenKey: 'grant' | 'term', ownerKey: 'holder' | 'leader') {
  return patchMethod(
    PageTable.prototype as PageTable<Record<string, unknown>>,
    'set',
    (setPage) =>
      function (this: PageTable<Record<string, unknown>>, name, page) {
        setPage.call(this, name, page?.[ownerKey] === null ? { ...page, [tokenKey]: 0 } : page);
      },
  );
}

/** Each bug violates a different check of `ExclusivityChecker`. */
export const DECISION_BUGS = {
  'holder-outlives-lease': () => patchMethod(LockHandle.prototype, 'expireGrant', () => () => {}),
  'owner-retains-revoked-slots': () =>
    patchMethod(
      SlotHandle.prototype,
      'applyStatus',
      (applyStatus) =>
        function (this: SlotHandle, status) {
          const ownedRanges = this.getOwnedSlots()?.map((slot): [number, number] => [slot, slot + 1]);
          applyStatus.call(
            this,
            status?.is === 'owner' && ownedRanges?.length ? { ...status, runs: ownedRanges } : status,
          );
        },
    ),
  'deposed-leader-not-aborted': () =>
    patchMethod(
      ElectionHandle.prototype,
      'applyStatus',
      (applyStatus) =>
        function (this: ElectionHandle, status) {
          if (status?.is !== 'leader') return;
          if (status.deposed) this.claim.ended = status.term;
          else applyStatus.call(this, status);
        },
    ),
  'grant-reset': () => injectTokenReset('grant', 'holder'),
  'term-reset': () => injectTokenReset('term', 'leader'),
};
