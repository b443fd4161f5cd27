import { expect, test } from 'vitest';
import { encodeValue } from '../../base/codec.ts';
import { HeddleError } from '../../base/errors.ts';
import { createSeededRandom } from '../../base/random.ts';
import { buildBudget } from '../../budget/testing/builder.ts';
import { createPool } from '../../protocol/budget-pool.ts';
import { createMemoryStorage } from '../../storage/memory.ts';
import { createIdentityHeader, readIdentity, writeIdentity } from './identity-record.ts';
import { SplitRecordWriter } from './split-record.ts';

const RECORD_KINDS = ['own', 'own-0', 'own-1'] as const;
const BUDGET_NAMES = Array.from({ length: 60 }, (_, index) => `budget-${index}`);

function createTemplateRecord() {
  const { account } = buildBudget();
  const { page, generation } = account;
  const lease = { generation, isHolder: false, sequence: 0, exchange: null };
  return { ...account.createRecord(0, undefined).record, page, pool: createPool(page, generation.id), lease };
}
const templateRecord = createTemplateRecord();

/** Each budget's `ceiling` field identifies its stored value. */
function buildWriter(storage = createMemoryStorage()) {
  const writer = new SplitRecordWriter({ storage, identityId: 'self', kind: 'own' }, 1);
  const setCeiling = (name, ceiling) => writer.setEntry(name, encodeValue({ ...templateRecord, ceiling }));
  const writeRecord = () => writer.writeRecord(createIdentityHeader(1, false));
  return { storage, writer, setCeiling, writeRecord };
}

async function buildArchivedIdentity() {
  const fixture = buildWriter();
  for (const name of BUDGET_NAMES) fixture.setCeiling(name, 0);
  for (let ceiling = 0; ceiling < 5; ceiling++) {
    fixture.setCeiling('busy', ceiling);
    await fixture.writeRecord();
  }
  expect((await fixture.storage.read('self', 'own-0'))?.length).toBeGreaterThan(0);
  return fixture;
}

async function readCeilings(storage) {
  const { budgets } = await readIdentity(storage, 'self');
  return Object.fromEntries([...budgets].map(([name, { ceiling }]) => [name, ceiling]));
}

async function isNameStored(storage, name) {
  const records = await Promise.all(RECORD_KINDS.map((kind) => storage.read('self', kind)));
  return records.some((bytes) => new TextDecoder().decode(bytes).includes(name));
}

test('after each storage write, failed or not, the stored state is that of one whole commit', async () => {
  const random = createSeededRandom(1);
  const disk = createMemoryStorage();
  const writtenKinds = new Set();
  const ceilings = {};
  let storedCeilings: object | undefined;
  const { writer, setCeiling, writeRecord } = buildWriter({
    ...disk,
    async write(identityId, kind, bytes) {
      const shouldFail = storedCeilings && random() < 0.2;
      if (!shouldFail || random() < 0.5) {
        await disk.write(identityId, kind, bytes);
        writtenKinds.add(kind);
        if (kind === 'own') storedCeilings = { ...ceilings };
      }
      expect(await readCeilings(disk)).toEqual(storedCeilings);
      if (shouldFail) throw new HeddleError('storage-failed', 'injected');
    },
  });
  for (let step = 0; step < 200; step++) {
    const pickName = () => BUDGET_NAMES[Math.floor(random() * BUDGET_NAMES.length)];
    for (const name of step === 0 ? BUDGET_NAMES : [pickName(), pickName()]) {
      ceilings[name] = step;
      setCeiling(name, step);
    }
    if (random() < 0.05) {
      const name = pickName();
      delete ceilings[name];
      writer.deleteEntry(name);
    }
    await writeRecord().then(
      () => expect(storedCeilings).toEqual(ceilings),
      (error) => expect(error.message).toBe('injected'),
    );
  }
  expect(writtenKinds).toEqual(new Set(RECORD_KINDS));
});

test('a deleted budget is removed from the archive', async () => {
  const { storage, writer, writeRecord } = await buildArchivedIdentity();
  writer.deleteEntry('budget-59');
  await writeRecord();
  expect(await isNameStored(storage, 'budget-59')).toBe(false);
  expect(Object.keys(await readCeilings(storage))).toHaveLength(BUDGET_NAMES.length);
});

test('writeIdentity keeps the archived budgets and clears the archive', async () => {
  const { storage } = await buildArchivedIdentity();
  const expectedCeilings = await readCeilings(storage);
  await writeIdentity(storage, 'self', { ...(await readIdentity(storage, 'self')), epoch: 2 });
  expect(await readCeilings(storage)).toEqual(expectedCeilings);
  expect(await storage.read('self', 'own-0')).toHaveLength(0);
});

test.each(['a missing archive', 'a stale archive', 'a stale primary record'])(
  'an identity with %s is corrupt',
  async (fault) => {
    const { storage, setCeiling, writeRecord } = await buildArchivedIdentity();
    const [oldPrimary, oldArchive] = [await storage.read('self', 'own'), await storage.read('self', 'own-0')];
    for (const name of BUDGET_NAMES) setCeiling(name, 1);
    for (let writeCount = 0; writeCount < 5; writeCount++) await writeRecord();
    expect(await readCeilings(storage)).toMatchObject({ 'budget-0': 1 });

    const copy = createMemoryStorage();
    await copy.write('self', 'own', await storage.read('self', 'own'));
    if (fault === 'a stale archive') await copy.write('self', 'own-1', oldArchive);
    await storage.write('self', 'own', oldPrimary);
    await expect(
      readIdentity(fault === 'a stale primary record' ? storage : copy, 'self'),
    ).rejects.toMatchObject({ code: 'storage-corrupt' });
  },
);
