import { expect, test } from 'vitest';
import { PAGES_MAX } from '../../protocol/limits.ts';
import { createArbiterFixture, trackPromise } from './testing/harness.ts';

const TEN_PER_MINUTE = { windowMs: 60_000, limit: 10 };

test('three members with a limit of 10 per minute are allowed 10 calls in total in each minute', async () => {
  const fixture = await createArbiterFixture();
  const members = ['a', 'b', 'c'].map((memberId) => fixture.addMember(memberId));
  const countAllowedCalls = async () => {
    const calls = members.flatMap(({ client }) =>
      Array.from({ length: 10 }, () => client.meter('k', 1, TEN_PER_MINUTE)),
    );
    return (await fixture.advanceUntilSettled(Promise.all(calls))).filter((reading) => reading.allowed)
      .length;
  };
  expect(await countAllowedCalls()).toBe(10);
  await fixture.clock.advance(59_900);
  expect(await countAllowedCalls()).toBe(0);
  await fixture.clock.advance(100);
  expect(await countAllowedCalls()).toBe(10);
});

test('a denied amount is not added, an amount of 0 only reads, and each windowMs has its own count', async () => {
  const fixture = await createArbiterFixture();
  const { client } = fixture.addMember('a');
  const calls = [7, 4, 0].map((amount) => client.meter('k', amount, TEN_PER_MINUTE));
  expect(
    await fixture.advanceUntilSettled(Promise.all([...calls, client.meter('k', 1, { windowMs: 1_000 })])),
  ).toEqual([
    { used: 7, allowed: true },
    { used: 7, allowed: false, retryAfterMs: expect.any(Number) },
    { used: 7, allowed: true },
    { used: 1, allowed: true },
  ]);
});

test('an amount is added once despite message loss, duplication, reordering and arbiter restarts', async () => {
  const fixture = await createArbiterFixture();
  const memberA = fixture.addMember('a');
  Object.assign(memberA.faults, { lossRate: 0.1, duplicateRate: 0.5, jitterMs: 100 });
  const calls = [];
  for (let callCount = 1; callCount <= 300; callCount++) {
    calls.push(memberA.client.meter('k', 1, { windowMs: 600_000 }));
    await (callCount % 50 ? fixture.clock.advance(10) : fixture.restartArbiter());
  }
  const totals = (await fixture.advanceUntilSettled(Promise.all(calls))).map(({ used }) => used);
  expect(totals.sort((left, right) => left - right)).toEqual(calls.map((_, index) => index + 1));
});

test('meter() times out when disconnected, but not during a grace period', async () => {
  const fixture = await createArbiterFixture({ isInGracePeriod: true });
  const [memberA, memberB] = [fixture.addMember('a'), fixture.addMember('b')];
  memberB.faults.isDisconnected = true;
  const deferredCall = trackPromise(memberA.client.meter('k', 1, TEN_PER_MINUTE));
  const disconnectedCalls = Array.from({ length: 1_000 }, () =>
    trackPromise(memberB.client.meter('k', 1, TEN_PER_MINUTE)),
  );
  await fixture.clock.advance(4_100);
  expect(new Set(disconnectedCalls.map(({ error }) => error.code))).toEqual(new Set(['arbiter-unreachable']));
  await fixture.clock.advance(1_000);
  expect(deferredCall.value).toEqual({ used: 1, allowed: true });
});

test('at the key limit a new key is rejected until existing keys expire', async () => {
  const fixture = await createArbiterFixture();
  const { client } = fixture.addMember('a');
  const incrementMeter = (key) => client.meter(`${key}`, 1, { windowMs: 10_000 });
  await fixture.advanceUntilSettled(
    Promise.all(Array.from({ length: PAGES_MAX.meter }, (_, index) => incrementMeter(index))),
  );
  await expect(fixture.advanceUntilSettled(incrementMeter('new'))).rejects.toMatchObject({
    code: 'limit-exceeded',
  });
  await fixture.clock.advance(10_000);
  expect(await fixture.advanceUntilSettled(incrementMeter('new'))).toEqual({ used: 1, allowed: true });
});

test.each([
  [[7, 1, TEN_PER_MINUTE], /^key must/],
  [['k', -1, TEN_PER_MINUTE], /^amount must/],
  [['k', 0.5, TEN_PER_MINUTE], /^amount must/],
  [['k', 1], /^options must/],
  [['k', 1, {}], /^windowMs must/],
  [['k', 1, { ...TEN_PER_MINUTE, limit: '10' }], /^limit must/],
  [['k', 1, { window: 5 }], /no option "window"/],
])('an invalid argument is rejected with its name: %j', async (args, message) => {
  await expect((await createArbiterFixture()).addMember('a').client.meter(...args)).rejects.toThrow(message);
});
