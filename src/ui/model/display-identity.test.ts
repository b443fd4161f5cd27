import { expect, test } from 'vitest';
import { getDisplayIdentity, getDisplayName, getInitials, registerMembers } from './display-identity.ts';

test('members with equal hashed names or labels get distinct display names', () => {
  const ids = Array.from({ length: 500 }, (_, index) => `member${index * 7_919}`);
  expect(new Set(ids.map((id) => getDisplayIdentity(id).name)).size).toBeLessThan(ids.length);
  registerMembers([...ids.map((id) => ({ id })), { id: 'aaaa', label: 'api' }, { id: 'bbbb', label: 'api' }]);
  expect(new Set(ids.map(getDisplayName)).size).toBe(ids.length);
  expect(['aaaa', 'bbbb'].map(getDisplayName)).toEqual(['api aaa', 'api bbb']);
});

test('initials distinguish numbered labels', () => {
  const names = ['Open Panda', 'api', 'api-1', 'api-12', 'worker 123', '…'];
  expect(names.map(getInitials)).toEqual(['OP', 'AP', 'A1', '12', 'W1', '…']);
});
