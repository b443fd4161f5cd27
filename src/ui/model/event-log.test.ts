import { expect, test } from 'vitest';
import { ENTRIES_MAX, EventLog, TRANSFER_ENTRIES_MAX } from './event-log.ts';

test('a recovery entry has outageMs, and recoveryMs only if this browser restored the link', () => {
  const eventLog = new EventLog('a');
  eventLog.recordEvent({ type: 'PeerUnresponsive', peer: 'b' }, 1_000);
  eventLog.recordLinkChange('b', { offline: true }, {}, 5_000);
  eventLog.recordEvent({ type: 'PeerRecovered', peer: 'b' }, 5_200);
  expect(eventLog.entries.at(-1)).toMatchObject({ outageMs: 4_200, recoveryMs: 200 });

  eventLog.recordEvent({ type: 'PeerUnresponsive', peer: 'b' }, 9_000);
  eventLog.recordEvent({ type: 'PeerRecovered', peer: 'b' }, 9_500);
  expect(eventLog.entries.at(-1)).toMatchObject({ outageMs: 500, recoveryMs: undefined });
});

test('lease events name the member, the budget and the reclaimed units', () => {
  const eventLog = new EventLog('a');
  eventLog.recordEvent({ type: 'LeaseExpired', budget: 'api', peer: 'b' }, 0);
  eventLog.recordEvent({ type: 'UnitsReclaimed', budget: 'api', units: 1_500 }, 1_000);
  expect(eventLog.entries).toMatchObject([
    { members: ['b'], text: expect.stringContaining('lease on “api” expired') },
    { text: '1,500 units of “api” returned to the pool' },
  ]);
});

test('transfer entries are limited to TRANSFER_ENTRIES_MAX and do not evict partition entries', () => {
  const eventLog = new EventLog('a');
  eventLog.recordEvent({ type: 'PeerLost', peer: 'c' }, 0);
  for (let atMs = 0; atMs < 3_600_000; atMs += 500) {
    eventLog.recordEvent({ type: 'Transfer', budget: 'api', from: 'a', to: 'b', units: 2 }, atMs);
  }
  expect(eventLog.entries).toHaveLength(TRANSFER_ENTRIES_MAX + 1);
  expect(eventLog.entries[0].type).toBe('PeerLost');
  expect(eventLog.entries[1].text).toBe('11 transfers moved 22 units');

  for (let index = 0; index < 1_000; index++) eventLog.recordEvent({ type: 'WorkerRestarted' }, 3_600_000);
  expect(eventLog.entries).toHaveLength(ENTRIES_MAX);
});

test('a new term of the same leader is logged', () => {
  const eventLog = new EventLog('a');
  const createSnapshot = (term: number) => ({
    locks: [],
    slots: [],
    elections: [{ name: 'socket', leader: 'a', term }],
  });
  eventLog.recordDecisionChanges(createSnapshot(1), createSnapshot(1), 0);
  eventLog.recordDecisionChanges(createSnapshot(1), createSnapshot(2), 0);
  expect(eventLog.entries).toMatchObject([{ text: expect.stringContaining('term 2') }]);
});
