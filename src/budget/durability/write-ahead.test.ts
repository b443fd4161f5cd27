import { expect, test, vi } from 'vitest';
import { buildBudget, IDLE_STATUS } from '../testing/builder.ts';

function buildWriteAhead() {
  const budget = buildBudget();
  const components = budget.createWriteAhead();
  const admitRequests = vi.fn();
  const input = {
    status: IDLE_STATUS,
    isContended: false,
    hasWaitingRequests: false,
    isHalted: false,
    admitRequests,
  };
  return {
    ...budget,
    ...components,
    admitRequests,
    prepareCommit: () => components.writeAhead.prepareCommit(input),
  };
}

test('admits and publishes only when the commit completes', () => {
  const { channel, admitRequests, earmarkUnits, prepareCommit } = buildWriteAhead();
  earmarkUnits(10);
  const { record, completeCommit } = prepareCommit();
  expect([record?.ceiling, admitRequests.mock.calls, channel.writeChanges.mock.calls]).toEqual([10, [], []]);
  completeCommit();
  expect(admitRequests).toHaveBeenCalledOnce();
  expect(channel.writeChanges).toHaveBeenCalledExactlyOnceWith(record?.row, IDLE_STATUS);
});

test('omits an unchanged record, unless the write is forced', () => {
  const { writeAhead, prepareCommit } = buildWriteAhead();
  prepareCommit().completeCommit();
  expect(prepareCommit().record).toBeUndefined();
  writeAhead.forceNextWrite();
  expect(prepareCommit().record).toBeDefined();
});

test('coalesces write requests, and starts a scheduled write within writeDelayMsMax', async () => {
  const { writeAhead, clock, tuning, requestCommit, prepareCommit } = buildWriteAhead();
  writeAhead.requestWrite();
  writeAhead.requestWrite();
  prepareCommit().completeCommit();
  writeAhead.markDirty();
  expect(requestCommit).toHaveBeenCalledTimes(1);
  await clock.advance(tuning.writeDelayMsMax);
  expect(requestCommit).toHaveBeenCalledTimes(2);
});

test('after stop, a commit admits nothing and no write is requested', () => {
  const { writeAhead, admitRequests, requestCommit, prepareCommit } = buildWriteAhead();
  const { completeCommit } = prepareCommit();
  writeAhead.stop();
  completeCommit();
  writeAhead.requestWrite();
  expect([admitRequests.mock.calls, requestCommit.mock.calls]).toEqual([[], []]);
});
