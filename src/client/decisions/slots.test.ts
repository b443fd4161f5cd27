import { expect, test, vi } from 'vitest';
import { PAGES_MAX } from '../../protocol/limits.ts';
import { createArbiterFixture, type TestMember } from './testing/harness.ts';

const getSlotCounts = (members: TestMember[], count = 128) =>
  members.map(({ client }) => client.slots(count)?.length ?? null);

test('slots are initially null, then evenly assigned, and reassigned when a member releases them', async () => {
  const fixture = await createArbiterFixture();
  const members = ['a', 'b', 'c'].map((memberId) => fixture.addMember(memberId));
  const changeListener = vi.fn();
  members[0].client.onSlotsChange(changeListener);
  expect(getSlotCounts(members)).toEqual([null, null, null]);
  await fixture.clock.advance(50);
  expect(getSlotCounts(members).sort()).toEqual([42, 43, 43]);
  expect(new Set(members.flatMap(({ client }) => client.slots(128))).size).toBe(128);
  const ownedSlots = members[0].client.slots(128);
  changeListener.mockClear();
  await fixture.clock.advance(10_000);
  expect(members[0].client.slots(128)).toBe(ownedSlots);
  expect(changeListener).not.toHaveBeenCalled();
  members.pop().client.releaseSlots(128);
  await fixture.clock.advance(50);
  expect([getSlotCounts(members), changeListener.mock.calls.length]).toEqual([[64, 64], 1]);
});

test('slots() returns an empty array when there are more members than slots', async () => {
  const fixture = await createArbiterFixture();
  const members = ['a', 'b'].map((memberId) => fixture.addMember(memberId));
  getSlotCounts(members, 1);
  await fixture.clock.advance(50);
  expect(getSlotCounts(members, 1)).toEqual([1, 0]);
});

test('the slots of a disconnected owner are reassigned only after its local lease expires', async () => {
  const fixture = await createArbiterFixture();
  const members = ['a', 'b'].map((memberId) => fixture.addMember(memberId));
  members[0].client.slots(128);
  await fixture.clock.advance(50);
  members[0].faults.isDisconnected = true;
  const observedCounts = new Set();
  for (let stepIndex = 0; stepIndex < 60; stepIndex++) {
    observedCounts.add(`${getSlotCounts(members)}`);
    await fixture.clock.advance(100);
  }
  expect([...observedCounts]).toEqual(['128,', ',', ',128']);
  members[0].faults.isDisconnected = false;
  await fixture.clock.advance(1_100);
  expect(getSlotCounts(members)).toEqual([64, 64]);
});

test('a pulse runs once per period, skips periods with no owner, and moves to another member on stop()', async () => {
  const fixture = await createArbiterFixture();
  const pulseRuns = [];
  const members = ['a', 'b', 'c'].map((memberId) => fixture.addMember(memberId));
  const stopCallbacks = members.map(({ memberId, client }) =>
    client.pulse('sweep', 100, () =>
      pulseRuns.push({ memberId, period: Math.floor(fixture.store.now() / 100) }),
    ),
  );
  await fixture.clock.advance(2_050);
  expect(pulseRuns.map(({ memberId }) => memberId)).toEqual(Array(20).fill('a'));
  stopCallbacks[0]();
  await fixture.clock.advance(1_000);
  expect(pulseRuns.slice(20).map(({ memberId }) => memberId)).toEqual(Array(10).fill('b'));
  members[1].faults.isDisconnected = true;
  await fixture.clock.advance(7_000);
  const periods = pulseRuns.map(({ period }) => period);
  expect(pulseRuns.at(-1).memberId).toBe('c');
  expect(new Set(periods).size).toBe(pulseRuns.length);
  expect(periods.at(-1) - periods[0] + 1 - pulseRuns.length).toBeGreaterThan(3);
});

test('a pulse does not overlap itself, replay missed periods or stop after its routine throws', async () => {
  const fixture = await createArbiterFixture();
  const errorLog = vi.spyOn(console, 'error').mockImplementation(() => {});
  const memberA = fixture.addMember('a');
  const slowRoutine = vi.fn(() => new Promise(() => {}));
  const throwingRoutine = vi.fn(() => Promise.reject(new Error('routine failed')));
  memberA.client.pulse('slow', 100, slowRoutine);
  memberA.client.pulse('throwing', 100, throwingRoutine);
  await fixture.clock.advance(350);
  memberA.blockPage();
  await fixture.clock.advance(1_000);
  memberA.unblockPage();
  await fixture.clock.advance(0);
  expect([slowRoutine, throwingRoutine, errorLog].map(({ mock }) => mock.calls.length)).toEqual([1, 4, 4]);
  errorLog.mockRestore();
});

test('at the room’s limit of slot counts no slots are assigned, and one error is logged', async () => {
  const fixture = await createArbiterFixture();
  const errorLog = vi.spyOn(console, 'error').mockImplementation(() => {});
  const [memberA, memberB] = [fixture.addMember('a'), fixture.addMember('b')];
  for (let count = 1; count <= PAGES_MAX.slots; count++) memberA.client.slots(count);
  await fixture.clock.advance(10);
  memberB.client.slots(5_000);
  await fixture.clock.advance(2_000);
  expect([memberB.client.slots(5_000), errorLog.mock.calls.length]).toEqual([null, 1]);
  memberA.client.releaseSlots(1);
  await fixture.clock.advance(2_000);
  expect(memberB.client.slots(5_000)).toHaveLength(5_000);
  errorLog.mockRestore();
});

test('an invalid argument is rejected with its name', async () => {
  const { client } = (await createArbiterFixture()).addMember('a');
  for (const count of [0, 1.5, '8', 1e6]) expect(() => client.slots(count)).toThrow(/^count must/);
  expect(() => client.pulse('p', 0, () => {})).toThrow(/^everyMs must/);
  expect(() => client.pulse('p', 100)).toThrow(/^routine must/);
});
