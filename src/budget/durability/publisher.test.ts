import { expect, test } from 'vitest';
import type { LedgerEntry } from '../../ledger/entry.ts';
import { buildBudget, IDLE_STATUS } from '../testing/builder.ts';

const createRootEntry = (counter: number): LedgerEntry => ['root', counter, 0, 0, 0];

/** Returns a started publisher that has just sent a broadcast, with cleared mocks. */
function buildPublisher() {
  const budget = buildBudget();
  const { channel, publisher } = budget.createPublisher();
  function publishCounter(counter: number, urgentPeerIds: string[] = []): void {
    publisher.stageChanges([createRootEntry(counter)]);
    publisher.publishStaged(IDLE_STATUS, urgentPeerIds, 'low');
  }
  publishCounter(1);
  publishCounter(2);
  channel.writeChanges.mockClear();
  channel.pushChanges.mockClear();
  return { ...budget, channel, publisher, publishCounter };
}

test('coalesces the changes within one interval into one broadcast', async () => {
  const { clock, channel, publisher, publishCounter } = buildPublisher();
  publishCounter(3);
  publishCounter(4);
  await clock.advance(publisher.getIntervalMs('low') - 1);
  expect(channel.pushChanges).not.toHaveBeenCalled();
  await clock.advance(1);
  expect(channel.writeChanges).toHaveBeenCalledExactlyOnceWith([createRootEntry(4)], undefined);
  expect(channel.pushChanges).toHaveBeenCalledExactlyOnceWith(undefined);
});

test('pushes to urgent peers immediately, and to all peers with the next heartbeat', () => {
  const { multiplexer, channel, publishCounter } = buildPublisher();
  publishCounter(3, ['peer']);
  multiplexer.heartbeatTicks.emit();
  expect(channel.pushChanges.mock.calls).toEqual([[['peer']], [undefined]]);
});

test('neither publishStatus nor stop publishes changes that are not stored', () => {
  const { channel, publisher } = buildPublisher();
  const haltedStatus = { ...IDLE_STATUS, gives: false };
  publisher.stageChanges([createRootEntry(3)]);
  publisher.publishStatus(haltedStatus);
  publisher.stop();
  expect(channel.writeChanges).toHaveBeenCalledExactlyOnceWith([], haltedStatus);
});

test('an observer opens the channel and publishes nothing', () => {
  const { channel, publisher } = buildBudget().createPublisher();
  publisher.stageChanges([createRootEntry(1)]);
  publisher.publishStaged(undefined, [], 'low');
  publisher.publishStatus(IDLE_STATUS);
  expect(channel.start).toHaveBeenCalledOnce();
  expect(channel.writeChanges).toHaveBeenCalledExactlyOnceWith([], undefined);
});
