import { expect, test, vi } from 'vitest';
import { sleep } from '../../base/clock.ts';
import { createArbiterFixture, holdLock, startCandidacy } from './testing/harness.ts';

test('exactly one of twelve simultaneous candidates is elected', async () => {
  const fixture = await createArbiterFixture({ isInGracePeriod: true });
  const candidates = Array.from({ length: 12 }, (_, index) => startCandidacy(fixture.addMember(`m${index}`)));
  await fixture.clock.advance(20_000);
  expect(candidates.flatMap(({ leaderContexts }) => leaderContexts)).toMatchObject([
    { term: 1, signal: { aborted: false } },
  ]);
});

test('an outvoted leader is aborted, and its successor starts after the leader callback returns', async () => {
  const fixture = await createArbiterFixture();
  const events = [];
  fixture.addMember('a').client.elect('x', { votes: 3 }, async ({ signal }) => {
    await new Promise((resolve) => signal.addEventListener('abort', resolve));
    await sleep(fixture.clock, 500);
    events.push('a ended');
  });
  await fixture.clock.advance(10);
  fixture
    .addMember('b')
    .client.elect('x', { votes: 5 }, ({ term }) => events.push(`b leads in term ${term}`));
  await fixture.clock.advance(600);
  expect(events).toEqual(['a ended', 'b leads in term 2']);
});

test('a leader callback that ignores its signal delays the successor by at most 2 s', async () => {
  const fixture = await createArbiterFixture();
  const resign = fixture.addMember('a').client.elect('x', {}, () => new Promise(() => {}));
  const candidateB = startCandidacy(fixture.addMember('b'));
  await fixture.clock.advance(10);
  resign();
  await fixture.clock.advance(2_010);
  expect(candidateB.isLeader()).toBe(true);
});

test('there is no leader without a quorum, and the leader is re-elected with a higher term when it is restored', async () => {
  const fixture = await createArbiterFixture();
  const members = ['a', 'b', 'c'].map((memberId) => fixture.addMember(memberId));
  const [candidateA, candidateB] = [3, 5].map((votes, index) =>
    startCandidacy(members[index], { votes, quorum: 3 }),
  );
  await fixture.clock.advance(1_000);
  expect(candidateB.isLeader()).toBe(false);
  startCandidacy(members[2], { votes: 2, quorum: 3 });
  await fixture.clock.advance(10);
  expect(candidateB.isLeader()).toBe(true);
  members[2].faults.isDisconnected = true;
  await fixture.clock.advance(5_100);
  expect(candidateB.isLeader()).toBe(false);
  members[2].faults.isDisconnected = false;
  await fixture.clock.advance(1_100);
  expect([
    candidateB.isLeader(),
    candidateB.leaderContexts.map(({ term }) => term),
    candidateA.leaderContexts,
  ]).toEqual([true, [1, 2], []]);
});

test('a leader whose page is blocked for two lease periods is replaced, and its signal is aborted', async () => {
  const fixture = await createArbiterFixture();
  const blockedMember = fixture.addMember('a');
  const [candidateA, candidateB] = [startCandidacy(blockedMember), startCandidacy(fixture.addMember('b'))];
  await fixture.clock.advance(10);
  blockedMember.blockPage();
  await fixture.clock.advance(10_000);
  expect([candidateA.leaderContexts, candidateB.leaderContexts]).toMatchObject([
    [{ term: 1, signal: { aborted: true } }],
    [{ term: 2 }],
  ]);
  blockedMember.unblockPage();
  await fixture.clock.advance(5_000);
  expect([candidateA.isLeader(), candidateB.isLeader()]).toEqual([false, true]);
});

test('terms increase across store losses', async () => {
  const fixture = await createArbiterFixture();
  const candidateA = startCandidacy(fixture.addMember('a'));
  for (let lossCount = 0; lossCount < 3; lossCount++) {
    await fixture.clock.advance(7_000);
    fixture.store.eraseData();
  }
  const [firstTerm, secondTerm, thirdTerm] = candidateA.leaderContexts.map(({ term }) => term);
  expect(firstTerm < secondTerm && secondTerm < thirdTerm).toBe(true);
});

test('a leader whose callback throws is replaced, and becomes a candidate again', async () => {
  const fixture = await createArbiterFixture();
  const errorLog = vi.spyOn(console, 'error').mockImplementation(() => {});
  const onElected = vi.fn().mockRejectedValueOnce(new Error('routine failed'));
  fixture.addMember('a').client.elect('x', {}, onElected);
  const candidateB = startCandidacy(fixture.addMember('b'));
  await fixture.clock.advance(2_000);
  expect([candidateB.isLeader(), errorLog.mock.calls.length]).toEqual([true, 1]);
  candidateB.resign();
  await fixture.clock.advance(10);
  expect(onElected.mock.calls.map(([{ term }]) => term)).toEqual([1, 3]);
  errorLog.mockRestore();
});

test('an invalid argument is rejected with its name', async () => {
  const { client } = (await createArbiterFixture()).addMember('a');
  expect(() => client.elect('x', { votes: -1 }, () => {})).toThrow(/^votes must/);
  expect(() => client.elect('x', { quorum: 0 }, () => {})).toThrow(/^quorum must/);
  expect(() => client.elect('x', { vote: 1 }, () => {})).toThrow(/no option "vote"/);
  expect(() => client.elect('x', {})).toThrow(/^lead must/);
});

test('watchDecisions reports every kind of decision within 150 ms, and reports a disconnection', async () => {
  const fixture = await createArbiterFixture();
  const [memberA, memberB, watcher] = ['a', 'b', 'w'].map((memberId) => fixture.addMember(memberId));
  const snapshots = [];
  watcher.client.watchDecisions((snapshot) => snapshots.push(snapshot));
  await fixture.clock.advance(10);
  for (const member of [memberA, memberB]) {
    holdLock(member);
    startCandidacy(member, { votes: 2, quorum: 2 });
    member.client.slots(2);
    member.client.meter('a key', 2, { windowMs: 60_000, limit: 9 });
  }
  await fixture.clock.advance(150);
  expect(snapshots.at(-1)).toMatchObject({
    connected: true,
    locks: [{ name: 'x', holder: 'a', grant: 1, queue: ['b'] }],
    slots: [{ count: 2, owners: ['a', 'b'] }],
    meters: [{ key: 'a key', used: 4, windowMs: 60_000, limit: 9 }],
    elections: [{ name: 'x', leader: 'a', term: 1, quorum: 2, voters: [{ member: 'a' }, { member: 'b' }] }],
  });
  watcher.faults.isDisconnected = true;
  await fixture.clock.advance(6_000);
  expect(snapshots.at(-1).connected).toBe(false);
});
