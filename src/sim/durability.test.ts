import { describe, expect, test } from 'vitest';
import { decodeValue, encodeValue } from '../base/codec.ts';
import { DEFAULT_TUNING } from '../budget/model/tuning.ts';
import { booksOf as getMemberBooks } from '../protocol/books.ts';
import { Device } from './disk.ts';
import { Simulation } from './simulation.ts';
import recordsV1 from './testing/records-v1.json';
import { CHURN_COUNT, noop, openRoom, openUnleasedRoom, trackPromise } from './testing/room.ts';

const getBooks = (tab) => tab.api.snapshot().books;
const readOwnRecord = (tab) => tab.device.records.read(tab.id, 'own');

describe('a crash', () => {
  test('of an idle member loses no units', async () => {
    const { simulation, clock, tabs, joinRoom } = await openUnleasedRoom(1, { units: 1000 });
    for (let count = 0; count < 300; count++)
      await simulation.runUntilSettled(tabs[0].api.run('default', noop));
    await clock.advance(150);
    tabs[0].crash();
    const restartedTab = await joinRoom(tabs[0].device);
    expect([restartedTab.id, getBooks(restartedTab)]).toMatchObject([
      tabs[0].id,
      { free: 700, spent: 300, inDoubt: 0 },
    ]);
  });

  test('leaves at most its open earmarks plus 100 ms of its admission rate in doubt', async () => {
    const { clock, tabs, joinRoom, startLoad, measureAdmissions, auditor } = await openRoom(1, {
      units: 1_000_000,
    });
    startLoad(tabs[0], 'default', { concurrency: 8, jobMs: 4 });
    await clock.advance(1000);
    const { totalUnits: unitsPerSecond } = await measureAdmissions(1000);
    tabs[0].crash();
    const { spent, inDoubt } = getBooks(await joinRoom(tabs[0].device));
    expect(spent + inDoubt).toBeGreaterThanOrEqual(auditor.chargedUnits);
    expect(inDoubt).toBeLessThanOrEqual(8 + unitsPerSecond / 10);
  });

  test('between two renewals leaves no units in doubt, even with waiting requests', async () => {
    const { clock, tabs, joinRoom, startLoad } = await openRoom(1, { units: 100, renewAfterMs: 1000 });
    startLoad(tabs[0], 'default');
    await clock.advance(2500);
    tabs[0].crash();
    expect(getBooks(await joinRoom(tabs[0].device))).toMatchObject({ renewing: 100, inDoubt: 0 });
  });

  test('leaves its in-doubt units in the books of the lost member', async () => {
    const { simulation, clock, tabs, joinRoom } = await openUnleasedRoom(2, { units: 100 });
    await simulation.runUntilSettled(tabs[0].api.reserve('default', 7));
    tabs[0].crash();
    const restartedTab = await joinRoom(tabs[0].device);
    await clock.advance(1000);
    restartedTab.crash();
    await clock.advance(20_000);
    const { members, spec, books } = tabs[1].api.snapshot();
    const lostMember = members.find(({ state }) => state === 'lost');
    expect(getMemberBooks(lostMember, spec)).toMatchObject({ inDoubt: 7, stranded: books.stranded });
  });

  test('releases its slots within 2 s of confirmed termination, and never on a heartbeat timeout', async () => {
    const { simulation, clock, tabs, partitionTabs } = await openUnleasedRoom(
      2,
      { units: 2, renewAfterMs: 0 },
      { sharesDevice: true },
    );
    await simulation.runUntilSettled(tabs[0].api.reserve('default', 2));
    const waitingCall = trackPromise(tabs[1].api.reserve('default'));
    partitionTabs(tabs[0]);
    tabs[0].clock.suspendProcess(false);
    await clock.advance(60_000);
    await expect(simulation.runUntilSettled(tabs[1].cluster.recover(tabs[0].id))).rejects.toMatchObject({
      code: 'not-recoverable',
    });
    expect([waitingCall.state, getBooks(tabs[1]).stranded]).toEqual(['pending', 2]);
    tabs[0].crash();
    await clock.advance(2000);
    expect([waitingCall.state, tabs[1].cluster.peers()]).toEqual(['resolved', []]);
  });

  test('strands its units under manual recovery, until they are recovered', async () => {
    const { simulation, clock, tabs } = await openUnleasedRoom(
      2,
      { units: 100 },
      { sharesDevice: true, recover: 'manual' },
    );
    const { cluster } = tabs[1];
    await simulation.runUntilSettled(tabs[0].api.reserve('default', 10));
    tabs[0].crash();
    await clock.advance(3000);
    expect([getBooks(tabs[1]).stranded, cluster.snapshot().recoverable, cluster.peers()[0].state]).toEqual([
      50,
      [tabs[0].id],
      'lost',
    ]);
    await simulation.runUntilSettled(cluster.recover(tabs[0].id));
    expect([getBooks(tabs[1]), cluster.snapshot().recoverable]).toMatchObject([
      { free: 90, inDoubt: 10, stranded: 0 },
      [],
    ]);
  });
});

describe('renewal after downtime', () => {
  async function openExhaustedRoom() {
    const room = await openRoom(2, { units: 10, renewAfterMs: 60_000 });
    await room.simulation.runUntilSettled(room.tabs[0].api.run('default', noop, { cost: 10 }));
    const dueMs = room.clock.now() + 60_000;
    await room.clock.advance(1000);
    const measureRenewalDelay = ({ api }) =>
      room.simulation.runUntilSettled(
        api.run('default', () => room.clock.now() - dueMs),
        200_000,
      );
    return { ...room, measureRenewalDelay };
  }
  const isOnTime = (delayMs) => delayMs >= -1 && delayMs < 500;

  test('a restart counts the time that the arbiter confirms', async () => {
    const { clock, tabs, joinRoom, measureRenewalDelay } = await openExhaustedRoom();
    tabs[0].crash();
    await clock.advance(40_000);
    expect(await measureRenewalDelay(await joinRoom(tabs[0].device))).toSatisfy(isOnTime);
  });

  test('a sleep counts the time that the arbiter confirms', async () => {
    const { clock, tabs, measureRenewalDelay } = await openExhaustedRoom();
    tabs[0].clock.suspendProcess(true);
    await clock.advance(40_000);
    tabs[0].clock.resumeProcess();
    expect(await measureRenewalDelay(tabs[0])).toSatisfy(isOnTime);
    expect(tabs[0].cluster.peers()[0].state).toBe('alive');
  });

  test('a forward step of the wall clock causes no early renewal', async () => {
    const { tabs, joinRoom, measureRenewalDelay } = await openExhaustedRoom();
    tabs[0].crash();
    tabs[0].device.wallOffsetMs = 600_000;
    expect(await measureRenewalDelay(await joinRoom(tabs[0].device))).toBeGreaterThanOrEqual(-1);
  });

  test('charges that are handed off renew at their original time', async () => {
    const { simulation, clock, tabs, measureRenewalDelay } = await openExhaustedRoom();
    await clock.advance(30_000);
    await simulation.runUntilSettled(tabs[0].leave());
    expect(getBooks(tabs[1])).toMatchObject({ renewing: 10, stranded: 0 });
    expect(await measureRenewalDelay(tabs[1])).toSatisfy(isOnTime);
  });
});

describe('storage', () => {
  test('that fails halts admission with storage-failed until a write succeeds', async () => {
    const { simulation, clock, tabs } = await openUnleasedRoom(1, { units: 10 });
    const [{ api, device, cluster }] = tabs;
    device.shouldFailWrites = true;
    await expect(simulation.runUntilSettled(api.run('default', noop))).rejects.toMatchObject({
      code: 'storage-failed',
    });
    expect([api.snapshot().fault.code, cluster.snapshot().fault.code]).toEqual([
      'storage-failed',
      'storage-failed',
    ]);
    device.shouldFailWrites = false;
    await clock.advance(1000);
    await simulation.runUntilSettled(api.run('default', noop));
    expect(api.snapshot()).toMatchObject({ fault: null, books: { free: 9, spent: 1 } });
  });

  test.each([
    ['storage-corrupt', (bytes) => bytes.slice(0, -9)],
    ['storage-version', (bytes) => encodeValue([3, ...decodeValue(bytes).slice(1)])],
  ])('that causes %s is rejected and not modified', async (code, corruptRecord) => {
    const { tabs, joinRoom } = await openRoom(1, { units: 10 });
    tabs[0].crash();
    const bytes = corruptRecord(await readOwnRecord(tabs[0]));
    await tabs[0].device.records.write(tabs[0].id, 'own', bytes);
    await expect(joinRoom(tabs[0].device)).rejects.toMatchObject({ code });
    expect([await readOwnRecord(tabs[0]), await tabs[0].device.records.listIdentities()]).toEqual([
      bytes,
      [tabs[0].id],
    ]);
  });

  test('in format version 1 is restored completely', async () => {
    const simulation = await Simulation.create(1);
    const device = new Device();
    for (const slot of ['own', 'seen'])
      await device.records.write(recordsV1.id, slot, Buffer.from(recordsV1[slot], 'base64'));
    const { cluster } = await simulation.runUntilSettled(simulation.openTab(device));
    expect((await simulation.runUntilSettled(cluster.budget('api'))).snapshot()).toMatchObject({
      spec: { units: 120, renewAfterMs: 60_000, lanes: { a: 3, b: 1 } },
      books: { free: 55, renewing: 7, inDoubt: 4, stranded: 54 },
    });
  });

  test('that was erased results in a new identity with no units', async () => {
    const { tabs, joinRoom } = await openUnleasedRoom(1, { units: 10 });
    tabs[0].crash();
    tabs[0].device.eraseRecords();
    expect(getBooks(await joinRoom(tabs[0].device))).toMatchObject({ free: 0, stranded: 10 });
  });

  test.each([0, 3])(
    'that is restored from a backup is rejected (after %i restarts)',
    async (restartCount) => {
      const { simulation, clock, tabs, joinRoom } = await openRoom(2, { units: 10 });
      const backup = await readOwnRecord(tabs[0]);
      let tab = tabs[0];
      for (let count = 0; count < restartCount; count++) {
        tab.crash();
        tab = await joinRoom(tab.device);
      }
      await simulation.runUntilSettled(tab.api.run('default', noop));
      await clock.advance(200);
      tab.crash();
      await tab.device.records.write(tab.id, 'own', backup);
      await expect(joinRoom(tab.device)).rejects.toMatchObject({ code: 'identity-copied' });
    },
  );

  test('a second genesis is never merged, and both members report genesis-mismatch', async () => {
    const { simulation, clock, tabs, joinRoom, partitionTabs } = await openRoom(1, { units: 10 });
    partitionTabs(tabs[0]);
    simulation.stopServer(true);
    simulation.startServer();
    const secondCreator = await joinRoom();
    simulation.healNetwork();
    await clock.advance(2000);
    for (const { api } of [tabs[0], secondCreator])
      expect(api.snapshot()).toMatchObject({ supply: 10, fault: { code: 'genesis-mismatch' } });
  });
});

describe('resource usage', () => {
  /** Measures the first member's stored bytes and ledger rows, and the bytes sent while a new member joins. */
  async function measureSizes({ simulation, tabs }) {
    await simulation.clock.advance(2500);
    const { bytes } = simulation.network.traffic();
    const newMember = await simulation.runUntilSettled(simulation.openTab(new Device()));
    await simulation.runUntilSettled(newMember.cluster.budget('api'));
    const sentBytes = simulation.network.traffic().bytes - bytes;
    await simulation.runUntilSettled(newMember.leave());
    const replicaCache = await tabs[0].device.records.read(tabs[0].id, 'seen');
    return {
      sentBytes,
      storedBytes: (await readOwnRecord(tabs[0])).length + replicaCache.length,
      rowCount: tabs[0].member.budgets.findScheduler('api').account.ledger.rows.size,
    };
  }

  test.each([undefined, 60_000])(
    'a million completions use at most twice the bytes of ten thousand (renewAfterMs %s)',
    async (renewAfterMs) => {
      const room = await openRoom(3, { units: 4_000_000, renewAfterMs, lanes: { a: 1, b: 1 } });
      const runCompletions = async (roundCount) => {
        for (let round = 0; round < roundCount; round++) {
          const runs = Array.from({ length: 5000 }, (_, index) =>
            room.tabs[index % 3].api.run(index % 2 ? 'a' : 'b', noop),
          );
          await room.simulation.runUntilSettled(Promise.all(runs));
          await room.clock.advance(100);
        }
        return measureSizes(room);
      };
      const [smallSizes, largeSizes] = [await runCompletions(2), await runCompletions(198)];
      expect(room.tabs[0].api.snapshot().charged).toBe(1_000_000);
      expect(largeSizes.storedBytes).toBeLessThan(2 * smallSizes.storedBytes);
      expect(largeSizes.sentBytes).toBeLessThan(2 * smallSizes.sentBytes);
    },
  );

  test(`stays bounded over ${CHURN_COUNT} cycles of joining, spending and leaving in a room of three members`, async () => {
    const room = await openRoom(3, { units: 1_000_000 });
    const device = new Device();
    const runCycles = async (count) => {
      const startMs = room.clock.now();
      for (let index = 0; index < count; index++) {
        const tab = await room.joinRoom(device);
        await room.simulation.runUntilSettled(tab.api.run('default', noop));
        await room.simulation.runUntilSettled(tab.leave());
      }
      return { cycleMs: (room.clock.now() - startMs) / count, ...(await measureSizes(room)) };
    };
    const [earlyMetrics, lateMetrics] = [await runCycles(500), await runCycles(CHURN_COUNT - 500)];
    expect(lateMetrics.rowCount).toBeLessThanOrEqual(4);
    expect(getBooks(room.tabs[0])).toMatchObject({ spent: CHURN_COUNT, stranded: 0, inDoubt: 0 });
    for (const metricName of ['sentBytes', 'storedBytes', 'cycleMs'])
      expect(lateMetrics[metricName], metricName).toBeLessThan(1.3 * earlyMetrics[metricName]);
  }, 240_000);

  test('a released slot is granted to the next job without waiting for a write', async () => {
    const { clock, tabs, startLoad, measureAdmissions } = await openRoom(1, { units: 2, renewAfterMs: 0 });
    tabs[0].device.writeLatencyMsMax = 80;
    startLoad(tabs[0], 'default', { jobMs: 200 });
    await clock.advance(1000);
    expect((await measureAdmissions(60_000)).utilization).toBeGreaterThan(0.99);
  });

  test('an idle room performs no writes', async () => {
    const { simulation, clock, tabs } = await openRoom(3, { units: 90, renewAfterMs: 500 });
    await simulation.runUntilSettled(tabs[0].api.run('default', noop));
    await clock.advance(DEFAULT_TUNING.returnIdleMs + 5000);
    const getWriteCounts = () => tabs.map(({ device }) => device.writeCount);
    const initialCounts = getWriteCounts();
    await clock.advance(60_000);
    expect(getWriteCounts()).toEqual(initialCounts);
  });
});
