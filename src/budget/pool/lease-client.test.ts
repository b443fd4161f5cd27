import { expect, test, vi } from 'vitest';
import { HeddleError } from '../../base/errors.ts';
import { computeSpecId } from '../../protocol/budget-terms.ts';
import { getRemainingMs } from '../../protocol/timestamp.ts';
import { buildBudget } from '../testing/builder.ts';
import { LeaseClient } from './lease-client.ts';

/** A lease of 10 s, less the margin of 2% and 100 ms. */
const VALID_MS = 9700;

/** Creates a client whose first request is pending. The test settles the requests in `calls`. */
function buildClient(options: Parameters<typeof buildBudget>[0] = {}) {
  const budget = buildBudget({ renewAfterMs: 1000, leaseMs: 10_000, heldUnits: 40, ...options });
  const { account, clock } = budget;
  const lease = budget.createLease();
  const calls = [];
  const host = {
    sendSync: (request) => new Promise<never>((resolve, reject) => calls.push({ request, resolve, reject })),
    createShardRequest() {},
    onRoomSummary() {},
    onHolderReply: (reply) => lease.applyReply(reply),
    onChange: vi.fn(),
    onInternalError: vi.fn(),
  };
  const client = new LeaseClient(account, lease, clock, host);
  const commitRecord = () => client.handleCommit(lease.createRequest());
  const flushPromises = () => new Promise(setImmediate);
  commitRecord();
  return {
    ...budget,
    lease,
    client,
    calls,
    host,
    commitRecord,
    getValidMs: () => Math.max(0, getRemainingMs(clock, client.getDeadline())),
    sendReply(fields: object | null = {}, { call = calls.at(-1), needsTerms = false } = {}) {
      const holder = fields && {
        generation: account.generation,
        grantedUnits: 0,
        isRenewed: true,
        ...fields,
      };
      call.resolve({ page: null, pool: null, holder, needsTerms });
      return flushPromises();
    },
    rejectCall(error: Error) {
      calls.at(-1).reject(error);
      return flushPromises();
    },
  };
}

test('a restored lease is expired until a renewal, which counts from when it was sent', async () => {
  const { clock, getValidMs, sendReply } = buildClient();
  await clock.advance(3000);
  expect(getValidMs()).toBe(0);
  await sendReply();
  expect(getValidMs()).toBe(VALID_MS - 3000);
});

test.each([
  ['a device sleep', 9000, 700],
  ['a backward step', -9000, VALID_MS],
])('after %s of the wall clock by %i ms, the lease is valid for %i ms', async (_, stepMs, expectedMs) => {
  const { getValidMs, sendReply, stepWallClock } = buildClient();
  await sendReply();
  stepWallClock(stepMs);
  expect(getValidMs()).toBe(expectedMs);
});

test.each([{ leaseMs: null }, { renewAfterMs: null }, { heldUnits: 0 }])(
  'with %j there is no deadline',
  (options) => {
    expect(buildClient(options).client.getDeadline()).toBeUndefined();
  },
);

test.each([
  [true, 500],
  [false, 3334],
])(
  'with isActive %s, it renews after %i ms, and an unrenewed reply does not extend the lease',
  async (isActive, intervalMs) => {
    const { client, clock, calls, getValidMs, sendReply } = buildClient();
    await sendReply();
    client.scheduleSync(isActive);
    await clock.advance(intervalMs - 1);
    expect(calls).toHaveLength(1);
    await clock.advance(1);
    expect(calls).toHaveLength(2);
    await sendReply({ isRenewed: false });
    expect(getValidMs()).toBe(VALID_MS - intervalMs);
  },
);

test('an exchange is sent only once it is stored, and is repeated until it has a reply', async () => {
  const { account, lease, clock, calls, commitRecord, sendReply, rejectCall } = buildClient();
  await sendReply();
  lease.beginExchange({ requestedUnits: 5 });
  await clock.advance(4000);
  await sendReply({ grantedUnits: 9 });
  expect(account.freeUnits).toBe(40);
  commitRecord();
  await rejectCall(new HeddleError('arbiter-unreachable', 'Injected timeout'));
  await clock.advance(1);
  await sendReply({ grantedUnits: 5 });
  await clock.advance(4000);
  const listFields = ({ request: { holder } }) => [holder.sequence, holder.exchange?.kind];
  expect(calls.map(listFields)).toEqual([
    [0, undefined],
    [0, undefined],
    [1, 'update'],
    [1, 'update'],
    [1, undefined],
  ]);
  expect(account.freeUnits).toBe(45);
});

test('the reply to a superseded request is ignored', async () => {
  const { account, lease, calls, commitRecord, sendReply } = buildClient();
  lease.beginExchange({ requestedUnits: 5 });
  commitRecord();
  await sendReply(null, { call: calls[0] });
  expect([account.freeUnits, lease.exchange?.kind]).toEqual([40, 'update']);
});

test('a report that is applied without a renewal ends the lease on the previous generation', async () => {
  const { account, lease, commitRecord, getValidMs, sendReply, updatePool, listSupersedingGenerations } =
    buildClient();
  await sendReply();
  updatePool(lease, { generations: listSupersedingGenerations() });
  lease.beginExchange({});
  commitRecord();
  await sendReply({ generation: { ...account.generation, id: 2 }, isRenewed: false });
  expect([account.generation.id, getValidMs()]).toEqual([2, 0]);
});

test('a stale copy does not renew its lease', async () => {
  const { account, clock, calls, sendReply } = buildClient();
  await sendReply();
  account.isStaleCopy = true;
  await clock.advance(4000);
  expect(calls[1].request.holder).toBeNull();
});

test('the terms of a declaration are sent first, and again only if the arbiter needs them', async () => {
  const { client, page, clock, calls, sendReply } = buildClient();
  client.declareSpec(page);
  for (const needsTerms of [false, true, false]) {
    await sendReply({}, { needsTerms });
    expect(client.isDeclared).toBe(!needsTerms);
    await clock.advance(needsTerms ? 1 : 4000);
  }
  client.declareSpec(undefined);
  const specId = computeSpecId(page);
  expect(calls.slice(1).map(({ request }) => [request.specId, request.terms])).toEqual([
    [specId, page],
    [specId, null],
    [specId, page],
    [specId, null],
    [null, null],
  ]);
});

test('the arbiter is unreachable from 1500 ms after an unanswered request until the next reply', async () => {
  const { client, clock, host, sendReply } = buildClient();
  await clock.advance(1499);
  expect(client.isArbiterReachable).toBe(true);
  await clock.advance(2);
  expect([client.isArbiterReachable, host.onChange.mock.calls]).toEqual([false, [[false]]]);
  await sendReply();
  expect(client.isArbiterReachable).toBe(true);
});

test('an unexpected exception is reported, and a stopped client sends nothing', async () => {
  const { client, page, clock, calls, host, rejectCall } = buildClient();
  const error = new TypeError('Injected bug');
  await rejectCall(error);
  client.stop();
  client.declareSpec(page);
  await clock.advance(60_000);
  expect([host.onInternalError.mock.calls, calls.length]).toEqual([[[error]], 1]);
});
