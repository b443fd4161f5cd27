import { expect, onTestFinished, test, vi } from 'vitest';
import { createArbiterFixture } from '../../client/decisions/testing/harness.ts';
import { createBudgetPage } from '../../protocol/budget-page.ts';
import { createPool } from '../../protocol/budget-pool.ts';
import { createArbiter } from './arbiter.ts';
import { createTerms, openBudgetState } from './testing/budget-calls.ts';

const terms = createTerms();
const page = createBudgetPage(terms, 'genesis');
const MAX_INTEGER = Number.MAX_SAFE_INTEGER;

/** Sends `requests` in one batch on a new session, and returns the replies in request order. */
async function sendRequests({ arbiter, clock }, ...requests) {
  const replies = [];
  const session = arbiter.connect('room', 'a', (reply) => replies.push(reply));
  for (const [id, request] of requests.entries()) session.receive({ ...request, epoch: 1, id, name: 'api' });
  await clock.advance(1);
  session.close();
  return replies.sort((a, b) => a.id - b.id);
}

const createRestoreRequest = (fields) => ({
  op: 'restore-budget',
  state: { page: { ...page, ...fields }, pool: createPool(page, 1) },
});

test.each([
  [
    'revision',
    { revision: MAX_INTEGER },
    { op: 'change-budget', genesis: 'genesis', base: MAX_INTEGER, change: { units: 2 } },
  ],
  ['merged revision', { revision: MAX_INTEGER }, createRestoreRequest({ revision: MAX_INTEGER, units: 2 })],
])(
  'a budget edit that overflows the %s is rejected, and the page stays readable',
  async (_, fields, edit) => {
    const harness = await createArbiterFixture();
    await sendRequests(harness, createRestoreRequest(fields));
    expect(await sendRequests(harness, edit)).toMatchObject([{ fault: { code: 'overflow' } }]);
    await harness.restartArbiter();
    expect(await sendRequests(harness, { op: 'open-budget', terms: null })).toMatchObject([
      { result: { page: fields } },
    ]);
  },
);

test('a malformed page key is reported as storage-corrupt', async () => {
  const harness = await createArbiterFixture();
  harness.store.disk.rooms.set('room/room', { revision: 1, pages: new Map([['lock"x', '[1,{}]']]) });
  const replies = await sendRequests(harness, { op: 'open-budget', terms });
  expect(replies).toMatchObject([{ fault: { code: 'storage-corrupt' } }]);
});

test('an exception in one request is logged, and fails only that request with internal-error', async () => {
  const harness = await createArbiterFixture();
  const cause = new TypeError('Injected bug');
  const throwCause = () => {
    throw cause;
  };
  const logError = vi.spyOn(console, 'error').mockImplementation(() => {});
  onTestFinished(() => logError.mockRestore());
  harness.arbiter = createArbiter({ store: harness.store, clock: harness.clock, random: throwCause });
  const addRequest = { op: 'meter', oldest: 0, adds: [['k', 1, 1_000, null]] };
  expect(await sendRequests(harness, addRequest, { op: 'open-budget', terms })).toMatchObject([
    { result: [1] },
    { fault: { code: 'internal-error' } },
  ]);
  expect(logError.mock.calls).toMatchObject([[{ code: 'internal-error', cause }]]);
  const openResult = harness.advanceUntilSettled(
    openBudgetState(harness.addMember('b').agent.pages, 'api', terms),
  );
  await expect(openResult).rejects.toMatchObject({ code: 'internal-error' });
});
