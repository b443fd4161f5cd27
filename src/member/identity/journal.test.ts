import { expect, test, vi } from 'vitest';
import { HeddleError } from '../../base/errors.ts';
import { createManualClock } from '../../base/manual-clock.ts';
import { createSeededRandom } from '../../base/random.ts';
import { buildBudget } from '../../budget/testing/builder.ts';
import { createMemoryStorage } from '../../storage/memory.ts';
import { readIdentity } from './identity-record.ts';
import { Journal } from './journal.ts';

const { account, createLease } = buildBudget();
const record = createLease().createRecord(account.createRecord(0, undefined).record);

function createSource(name = 'api') {
  const completeCommit = vi.fn();
  return { name, completeCommit, prepareCommit: vi.fn(() => ({ record, completeCommit })) };
}

function buildJournal() {
  const clock = createManualClock();
  const storage = createMemoryStorage();
  const callbacks = { onWriteResult: vi.fn(), onStorageCleared: vi.fn(), onInternalError: vi.fn() };
  const journal = new Journal({
    storage,
    identityId: 'self',
    epoch: 3,
    clock,
    random: createSeededRandom(1),
    ...callbacks,
  });
  const readRecord = () => readIdentity(storage, 'self');
  return { journal, clock, writeSpy: vi.spyOn(storage, 'write'), readRecord, ...callbacks };
}

test('commits concurrent requests in one write, and retains other budgets in later writes', async () => {
  const { journal, writeSpy, readRecord } = buildJournal();
  for (const name of ['first', 'second']) journal.requestCommit(createSource(name));
  expect([await journal.flushCommits(), writeSpy.mock.calls.length]).toEqual([true, 1]);
  journal.requestCommit(createSource('third'));
  await journal.stop(true);
  const storedRecord = await readRecord();
  expect(storedRecord).toMatchObject({ epoch: 3, isDrained: true });
  expect([...(storedRecord?.budgets.keys() ?? [])]).toEqual(['first', 'second', 'third']);
});

test('reports a storage error, and completes the commit only after a successful retry', async () => {
  const { journal, clock, writeSpy, onWriteResult } = buildJournal();
  const source = createSource();
  const error = new HeddleError('storage-full', 'injected');
  writeSpy.mockRejectedValueOnce(error);
  journal.requestCommit(source);
  expect(await journal.flushCommits()).toBe(false);
  expect(source.completeCommit).not.toHaveBeenCalled();
  await clock.advance(50);
  expect(source.completeCommit).toHaveBeenCalledOnce();
  expect(onWriteResult.mock.calls).toEqual([[error], [undefined]]);
});

test.each(['prepareCommit', 'completeCommit', 'write'] as const)(
  'reports an unexpected exception in %s',
  async (step) => {
    const { journal, writeSpy, onInternalError } = buildJournal();
    const source = createSource();
    const error = new TypeError('injected');
    (step === 'write' ? writeSpy : source[step]).mockImplementationOnce(() => {
      throw error;
    });
    journal.requestCommit(source);
    expect(await journal.flushCommits()).toBe(false);
    expect(onInternalError).toHaveBeenCalledExactlyOnceWith(error);
  },
);

test('writes nothing after abortWrites: no pending commit, later commit or final record', async () => {
  const { journal, clock, writeSpy } = buildJournal();
  journal.requestCommit(createSource());
  journal.abortWrites();
  await clock.advance(10_000);
  journal.requestCommit(createSource());
  expect(await journal.flushCommits()).toBe(false);
  await journal.stop(true);
  expect(writeSpy).not.toHaveBeenCalled();
});

test('does not complete a commit whose write was in progress at abortWrites', async () => {
  const { journal, clock, writeSpy } = buildJournal();
  const source = createSource();
  const pendingWrite = Promise.withResolvers<void>();
  writeSpy.mockReturnValueOnce(pendingWrite.promise);
  journal.requestCommit(source);
  await clock.advance(0);
  journal.abortWrites();
  pendingWrite.resolve();
  await journal.flushCommits();
  expect([writeSpy.mock.calls.length, source.completeCommit.mock.calls.length]).toEqual([1, 0]);
});

test('removes a deleted budget without another commit, also if its own write fails meanwhile', async () => {
  const { journal, clock, writeSpy, readRecord } = buildJournal();
  const source = createSource();
  journal.requestCommit(source);
  await journal.flushCommits();
  const pendingWrite = Promise.withResolvers<void>();
  writeSpy.mockReturnValueOnce(pendingWrite.promise);
  journal.requestCommit(source);
  await clock.advance(0);
  journal.deleteBudget(source);
  pendingWrite.reject(new HeddleError('storage-failed', 'injected'));
  await clock.advance(100);
  expect((await readRecord())?.budgets.size).toBe(0);
});
