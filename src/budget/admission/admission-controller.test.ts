import { expect, test, vi } from 'vitest';
import { HeddleError } from '../../base/errors.ts';
import { changeBudgetPage } from '../../protocol/budget-page.ts';
import { buildBudget, listLaneWeights } from '../testing/builder.ts';

function buildAdmission(options?: Parameters<typeof buildBudget>[0]) {
  const budget = buildBudget(options);
  return { ...budget, ...budget.createAdmission() };
}

test('admits a request only after a write that started after its earmark', () => {
  const { host, submitRequest, startWrite } = buildAdmission();
  const firstRequest = submitRequest(10);
  expect(host.requestWrite).toHaveBeenCalled();
  const completeWrite = startWrite();
  const secondRequest = submitRequest(10);
  expect(firstRequest.outcomes).toEqual([]);
  completeWrite();
  expect([firstRequest.outcomes, secondRequest.outcomes]).toEqual([['admitted'], []]);
  startWrite()();
  expect([firstRequest.outcomes, secondRequest.outcomes]).toEqual([['admitted'], ['admitted']]);
});

test('charges only the first settlement, and frees the rest of the earmark', () => {
  const { admission, account, submitRequest, startWrite } = buildAdmission();
  const request = submitRequest(10);
  startWrite()();
  admission.settleRequest(request, 7);
  admission.settleRequest(request, 7);
  expect([account.usedUnits, account.freeUnits]).toEqual([7, 93]);
});

test('a withdrawn request costs nothing and receives no callback', async () => {
  const { admission, account, clock, submitRequest, startWrite } = buildAdmission();
  const requests = [submitRequest(100), submitRequest(1, { maxWaitMs: 50 })];
  const completeWrite = startWrite();
  for (const request of requests) admission.withdrawRequest(request);
  completeWrite();
  await clock.advance(100);
  expect(requests.flatMap(({ outcomes }) => outcomes)).toEqual([]);
  expect([admission.waitingCount, account.freeUnits]).toEqual([0, 100]);
});

test('rejects an unknown lane, an excessive cost, and an unavailable cost with a null maxWaitMs', () => {
  const { submitRequest } = buildAdmission();
  submitRequest(100);
  const requests = [
    submitRequest(1, { lane: 'missing' }),
    submitRequest(101),
    submitRequest(1, { maxWaitMs: null }),
  ];
  expect(requests.map(({ outcomes }) => outcomes)).toEqual([
    ['unknown-lane'],
    ['cost-exceeds-budget'],
    [null],
  ]);
});

test('maxWaitMs limits the wait for units, but not the wait for the write', async () => {
  const { admission, host, clock, getLane, submitRequest, startWrite } = buildAdmission();
  host.canAdmitImmediately.mockReturnValue(false);
  const grantedRequest = submitRequest(1, { maxWaitMs: 50 });
  const waitingRequest = submitRequest(1, { maxWaitMs: 50 });
  await clock.advance(49);
  expect(admission.waitingCount).toBe(2);
  admission.grantRequest(grantedRequest, getLane('a'));
  await clock.advance(1000);
  startWrite()();
  expect([grantedRequest.outcomes, waitingRequest.outcomes]).toEqual([['admitted'], ['timeout']]);
});

test('a suspension delays committed requests, subject to their maxWaitMs', async () => {
  const { admission, account, clock, submitRequest, startWrite } = buildAdmission();
  const requests = [submitRequest(1), submitRequest(2, { maxWaitMs: 50 })];
  admission.setSuspended(true);
  startWrite()();
  await clock.advance(50);
  expect(requests.map(({ outcomes }) => outcomes)).toEqual([[], ['timeout']]);
  admission.setSuspended(false);
  expect([requests[0].outcomes, account.usedUnits]).toEqual([['admitted'], 1]);
});

test('a page change rejects the waiting requests of a removed lane and those above the new size', () => {
  const { admission, account, page, submitRequest } = buildAdmission();
  admission.setSuspended(true);
  const requests = [submitRequest(10), submitRequest(11), submitRequest(1, { lane: 'b' })];
  const resizedPage = changeBudgetPage(page, { units: 10 }, 'self');
  const nextPage = changeBudgetPage(resizedPage, { lanes: listLaneWeights({ a: 1 }) }, 'self');
  admission.handlePageChange(account.applyPage(nextPage));
  expect(requests.map(({ outcomes }) => outcomes)).toEqual([[], ['cost-exceeds-budget'], ['lane-removed']]);
  expect(admission.waitingCount).toBe(1);
});

test('rejectRequests rejects pending and later requests once each, until acceptRequests', () => {
  const { admission, submitRequest, startWrite } = buildAdmission();
  const requests = [submitRequest(100), submitRequest(1)];
  admission.rejectRequests(new HeddleError('closed', 'closed'));
  requests.push(submitRequest(1));
  admission.acceptRequests();
  requests.push(submitRequest(100));
  startWrite()();
  expect(requests.map(({ outcomes }) => outcomes)).toEqual([
    ['closed'],
    ['closed'],
    ['closed'],
    ['admitted'],
  ]);
});

test('an unexpected exception during an earmark is reported, and rejects the request', () => {
  const { account, host, submitRequest } = buildAdmission();
  const cause = new TypeError('injected');
  vi.spyOn(account, 'earmarkRequest').mockImplementation(() => {
    throw cause;
  });
  expect(submitRequest().outcomes).toEqual(['internal-error']);
  expect(host.onInternalError).toHaveBeenCalledExactlyOnceWith(cause);
});
