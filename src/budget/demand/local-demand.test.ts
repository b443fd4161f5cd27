import { expect, test } from 'vitest';
import { buildBudget, TestRequest } from '../testing/builder.ts';

const LIMITS = { reachableUnits: 20, slackUnits: 4, propagationDelayMs: 10, getRetentionShortfall: () => 0 };

function buildLocalDemand(costs: number[]) {
  const budget = buildBudget();
  const localDemand = budget.createLocalDemand();
  const lane = budget.getLane('a');
  for (const cost of costs) lane.queue.addRequest(new TestRequest(cost));
  localDemand.activateLane(lane);
  return { ...budget, localDemand, lane };
}

test('a request above reachableUnits is reported as waiting, but does not contend', () => {
  const { localDemand, createRemoteState } = buildLocalDemand([50, 3, 4]);
  localDemand.updateDemands(createRemoteState(), LIMITS, 0);
  expect(localDemand.getLaneStatuses()).toEqual([['a', 3, 2, 7, 57, 0, 0, [3, 0]]]);
});

test('reports a wait state change once when a lane starts waiting, and once when it stops', () => {
  const { localDemand, lane, createRemoteState } = buildLocalDemand([1]);
  function updateWaitState(): boolean {
    localDemand.updateDemands(createRemoteState(), LIMITS, 0);
    return localDemand.consumeWaitStateChange();
  }
  expect([updateWaitState(), updateWaitState()]).toEqual([true, false]);
  lane.queue.removeRequest(lane.queue.listRequests()[0]);
  expect([updateWaitState(), updateWaitState(), localDemand.activeLanes.size]).toEqual([true, false, 0]);
});

test('new demand starts with no lag, is limited to the slack while waking, and then accumulates lag', () => {
  const { localDemand, lane, createRemoteState, createDemand } = buildLocalDemand([1]);
  function getServiceAt(nowMs: number, peerService: number) {
    const remote = createRemoteState({ peer: 0 }, [createDemand('peer', 'a', { service: peerService })]);
    localDemand.updateDemands(remote, LIMITS, nowMs);
    return localDemand.demands.get(lane)?.service;
  }
  expect([getServiceAt(0, 50), getServiceAt(100, 70), getServiceAt(5000, 90)]).toEqual([50, 66, 66]);
});

test('resetLag raises the local service to the highest service in the ledger', () => {
  const { account, localDemand, lane, createRemoteState } = buildLocalDemand([1]);
  localDemand.updateDemands(createRemoteState(), LIMITS, 0);
  const peerBudget = buildBudget({ peerId: 'peer' });
  peerBudget.account.node.raisePeerService(peerBudget.getLane('a').balance, 40);
  account.ledger.mergeEntries('peer', peerBudget.account.createRecord(0, undefined).record.row);
  localDemand.updateDemands(createRemoteState(), LIMITS, 5000);
  expect(localDemand.demands.get(lane)?.service).toBe(0);
  localDemand.resetLag();
  localDemand.updateDemands(createRemoteState(), LIMITS, 5001);
  expect(localDemand.demands.get(lane)?.service).toBe(40);
});
