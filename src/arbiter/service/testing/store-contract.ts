import { expect } from 'chai';
import { systemClock as clock, sleep } from '../../../base/clock.ts';
import { connectMember } from '../../../client/decisions/testing/harness.ts';
import { createArbiter } from '../arbiter.ts';
import { createTerms, openBudgetState } from './budget-calls.ts';

const getVersion = ({ era, revision }) => ({ era: era.id, revision });
const commitWrites = async (store, room, writes) =>
  store.commitRoom(room, { base: getVersion(await store.loadRoom(room)), writes });
const getErrorCode = (promise) =>
  promise.then(
    () => 'no error',
    ({ code }) => code,
  );

async function waitUntil(predicate) {
  while (!(await predicate())) await sleep(clock, 5);
}

/** Runs `test` with one member on each of two arbiters that share only the store. */
async function runWithMembers(open, test) {
  const members = [];
  const arbiters = [];
  for (const memberId of ['a', 'b']) {
    const arbiter = createArbiter({ store: await open(), clock, random: Math.random, graceMs: 0 });
    arbiters.push(arbiter);
    members.push(connectMember(memberId, { host: () => arbiter, clock }));
  }
  try {
    await test(members);
  } finally {
    await Promise.all(members.map((member) => member.leave()));
    for (const arbiter of arbiters) arbiter.close();
  }
}

/** Sends exchange number `sequence` of `member` in the generation of `pool`, and resolves to the result. */
function sendExchange({ agent }, { page, pool }, sequence, exchange, heldUnits = 0) {
  const header = { name: 'api', genesis: page.genesis, recoveredId: null, knownRevision: 0, knownVersion: 0 };
  const holder = {
    generationId: pool.generations.at(-1).id,
    sequence,
    summary: { chargedUnits: 0, sentUnits: 0, heldUnits, unrenewedUnits: 0 },
    exchange: { requestedUnits: 0, returnedUnits: 0, returnedCharges: [], peers: [], ...exchange },
  };
  return agent.pages.syncBudget({ ...header, specId: null, terms: null, holder }, 30_000);
}

async function openOnMembers(members, terms) {
  const [state] = await Promise.all(members.map(({ agent }) => openBudgetState(agent.pages, 'api', terms)));
  return state;
}

/**
 * The test cases that every `PageStore` must pass. Each case gets a new store: `open()` returns another
 * connection to it, `eraseData()` deletes its data, and `era` reads and writes its era record.
 */
export const storeContractCases = {
  async 'an unwritten room is empty, at revision 0, in an era whose sinceMs is in store time'({ open }) {
    const store = await open();
    const { era, revision, pages } = await store.loadRoom('r');
    expect({ revision, pages }).to.deep.equal({ revision: 0, pages: [] });
    expect(store.now() - era.sinceMs).to.be.within(-2, 5_000);
    expect(store.now()).to.be.closeTo(Date.now(), 1_000);
  },

  async 'a commit writes and deletes pages as one revision, and is durable'({ open }) {
    const store = await open();
    const specialCharacterKey = `lock${JSON.stringify('\0/é\ud800"'.repeat(50))}`;
    await commitWrites(store, 'r', [
      ['a', '1'],
      [specialCharacterKey, '["é😀"]'],
    ]);
    await commitWrites(store, 'r', [
      ['a', null],
      ['b', '2'],
    ]);
    const { era } = await store.loadRoom('r');
    await store.close();
    const snapshot = await (await open()).loadRoom('r');
    expect(getVersion(snapshot)).to.deep.equal({ era: era.id, revision: 2 });
    expect(Object.fromEntries(snapshot.pages)).to.deep.equal({ b: '2', [specialCharacterKey]: '["é😀"]' });
  },

  async 'rooms are isolated, and listed'({ open }) {
    const store = await open();
    const rooms = ['r', 'r/a', 'r0'];
    for (const room of rooms) await commitWrites(store, room, [['a/b', room]]);
    for (const room of rooms) expect((await store.loadRoom(room)).pages).to.deep.equal([['a/b', room]]);
    expect(await store.listRooms()).to.have.members(rooms);
  },

  async 'of many commits on one base exactly one succeeds'({ open }) {
    const stores = [await open(), await open()];
    const base = getVersion(await stores[0].loadRoom('r'));
    const results = await Promise.all(
      Array.from({ length: 10 }, (_, index) =>
        stores[index % 2].commitRoom('r', { base, writes: [[`k${index}`, 'v']] }),
      ),
    );
    expect(results.filter(Boolean)).to.have.length(1);
    expect((await stores[1].loadRoom('r')).pages).to.deep.equal([[`k${results.indexOf(true)}`, 'v']]);
  },

  async 'a commit with no writes only compares'({ open }) {
    const store = await open();
    const base = getVersion(await store.loadRoom('r'));
    expect(await store.commitRoom('r', { base, writes: [] })).to.equal(true);
    expect(await store.listRooms()).to.deep.equal([]);
    await commitWrites(store, 'r', [['a', '1']]);
    expect(await store.commitRoom('r', { base, writes: [] })).to.equal(false);
  },

  async 'watchers receive their room’s commits until they unsubscribe'({ open }) {
    const store = await open();
    const [commitsAfterUnsubscribe, receivedCommits] = [[], []];
    store.watchRoom('r', (commit) => commitsAfterUnsubscribe.push(commit))();
    store.watchRoom('r', (commit) => receivedCommits.push(commit));
    await waitUntil(async () => {
      await commitWrites(store, 'other', [['a', 'other']]);
      await commitWrites(store, 'r', [['a', 'watched']]);
      return receivedCommits.length > 0;
    });
    expect(receivedCommits[0].writes).to.deep.equal([['a', 'watched']]);
    expect(commitsAfterUnsubscribe).to.deep.equal([]);
  },

  async 'a store that was emptied is in a new era, and rejects commits of the previous era'({
    open,
    eraseData,
  }) {
    const store = await open();
    const base = getVersion(await store.loadRoom('r'));
    await commitWrites(store, 'r', [['a', '1']]);
    await eraseData();
    const commitWrite = () => store.commitRoom('r', { base, writes: [['a', '2']] });
    expect(await commitWrite().catch(() => false)).to.equal(false);
    const { era, pages } = await store.loadRoom('r');
    expect(era.id).not.to.equal(base.era);
    expect(pages).to.deep.equal([]);
    expect(await commitWrite()).to.equal(false);
  },

  async 'a newer or corrupt store is rejected, and not overwritten'({ open, era }) {
    const store = await open();
    const { era: previousEra } = await store.loadRoom('r');
    for (const [text, code] of [
      [JSON.stringify([2, previousEra]), 'storage-version'],
      ['{broken', 'storage-corrupt'],
    ]) {
      await era.write(text);
      const commit = store.commitRoom('r', {
        base: { era: previousEra.id, revision: 0 },
        writes: [['a', '1']],
      });
      expect(await commit.catch(() => false)).to.equal(false);
      expect(await getErrorCode(store.loadRoom('r'))).to.equal(code);
      expect(await getErrorCode(open())).to.equal(code);
      expect(await era.read()).to.equal(text);
    }
  },

  'two arbiters on one store create one budget and share one meter': ({ open }) =>
    runWithMembers(open, async (members) => {
      const terms = createTerms();
      const [first, second] = await Promise.all(
        members.map(({ agent }) => openBudgetState(agent.pages, 'api', terms)),
      );
      expect(first).to.deep.equal(second);
      const countAllowedAdditions = async ({ client }) => {
        let allowedCount = 0;
        for (let index = 0; index < 10; index++)
          allowedCount += (await client.meter('k', 1, { windowMs: 60_000, limit: 10 })).allowed;
        return allowedCount;
      };
      const [a, b] = await Promise.all(members.map(countAllowedAdditions));
      expect(a + b).to.equal(10);
    }),

  'two arbiters on one store issue each unit of a pool once, also for duplicate requests': ({ open }) =>
    runWithMembers(open, async (members) => {
      const state = await openOnMembers(members, createTerms({ units: 40 }));
      const acquireUnits = async (member) => {
        let heldUnits = 0;
        for (let sequence = 1; sequence <= 4; sequence++) {
          const exchange = { kind: sequence === 1 ? 'join' : 'update', requestedUnits: 7 };
          const sendRequest = () => sendExchange(member, state, sequence, exchange, heldUnits);
          const [original, duplicate] = await Promise.all([sendRequest(), sendRequest()]);
          expect(duplicate.holder).to.deep.equal(original.holder);
          heldUnits += original.holder.grantedUnits;
        }
        return heldUnits;
      };
      const [a, b] = await Promise.all(members.map(acquireUnits));
      expect(a + b).to.equal(40);
    }),

  'a pool’s changes reach the other arbiter’s member, which reclaims the units of an evicted one': ({
    open,
  }) =>
    runWithMembers(open, async ([a, b]) => {
      const state = await openOnMembers([a, b], createTerms({ renewAfterMs: 0, leaseMs: null }));
      let latestPool = state.pool;
      b.agent.pages.onState((_, { pool }) => {
        latestPool = pool;
      });
      await sendExchange(b, state, 1, { kind: 'join', requestedUnits: 30 });
      await sendExchange(a, state, 1, { kind: 'join', requestedUnits: 70 });
      await waitUntil(() => latestPool.freeUnits === 0);
      expect(await b.agent.pages.evictMember('a')).to.equal(true);
      const { pool } = await sendExchange(b, state, 2, { kind: 'report' }, 30);
      expect(pool).to.include({ freeUnits: 70, reclaimedUnits: 70 });
      expect((await sendExchange(a, state, 2, { kind: 'report' }, 70)).holder).to.equal(null);
    }),

  async 'a pool and a deletion outlive their arbiters'({ open }) {
    await runWithMembers(open, async ([a]) => {
      const state = await openOnMembers([a], createTerms());
      await sendExchange(a, state, 1, { kind: 'join', requestedUnits: 30 });
      await sendExchange(a, state, 2, { kind: 'close', returnedUnits: 20, returnedCharges: [[0, 10, 0]] });
      const { page } = await openBudgetState(a.agent.pages, 'deleted', createTerms());
      await a.agent.pages.deleteBudget('deleted', page.genesis);
    });
    await runWithMembers(open, async ([, b]) => {
      expect((await openOnMembers([b], createTerms())).pool).to.include({ freeUnits: 90, spentUnits: 10 });
      expect(await getErrorCode(openBudgetState(b.agent.pages, 'deleted'))).to.equal('unknown-budget');
    });
  },

  'two arbiters on one store share a lock and its value': ({ open }) =>
    runWithMembers(open, async (members) => {
      const grants = [];
      const incrementValue = ({ client }) =>
        client.lock('x', async ({ grant, value = 0, push }) => {
          grants.push(grant);
          await push(value + 1);
          return value;
        });
      const observedValues = await Promise.all([...members, ...members].map(incrementValue));
      expect(observedValues).to.have.members([0, 1, 2, 3]);
      expect(grants).to.deep.equal([1, 2, 3, 4]);
    }),
};
