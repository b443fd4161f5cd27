import { createArbiter } from '../../../arbiter/service/arbiter.ts';
import { createMemoryStore } from '../../../arbiter/service/memory-store.ts';
import { Emitter } from '../../../base/emitter.ts';
import { createManualClock } from '../../../base/manual-clock.ts';
import { createSeededRandom } from '../../../base/random.ts';
import { DecisionAgent } from '../../../member/arbiter-client/agent.ts';
import { DecisionClient } from '../decisions-client.ts';

const cloneAsJson = (message) => JSON.parse(JSON.stringify(message));

export type TestMember = ReturnType<typeof connectMember>;
export type ArbiterFixture = Awaited<ReturnType<typeof createArbiterFixture>>;

/**
 * Connects a `DecisionClient` and its agent to the arbiter that `options.host()` returns. The result's `faults`
 * configures message loss, duplication and delay, and `blockPage()` simulates a blocked main thread.
 */
export function connectMember(memberId, options) {
  const { host: getArbiter, clock, epoch = 1, room, random = createSeededRandom(1) } = options;
  const replyEmitter = new Emitter();
  const openEmitter = new Emitter();
  const faults = {
    isDisconnected: false,
    lossRate: 0,
    duplicateRate: 0,
    latencyMs: 1,
    jitterMs: 0,
    onSend: undefined,
  };
  const transmitMessage = (message, deliverMessage) => {
    const messageCopy = cloneAsJson(message);
    for (let copyCount = random() < faults.duplicateRate ? 2 : 1; copyCount > 0; copyCount--) {
      if (faults.isDisconnected || random() < faults.lossRate) continue;
      const delayMs = faults.latencyMs + random() * faults.jitterMs;
      clock.after(delayMs, () => faults.isDisconnected || deliverMessage(messageCopy));
    }
  };
  const injectReply = (reply) => replyEmitter.emit(reply);
  const openSession = () =>
    getArbiter().connect('room', memberId, (reply) => transmitMessage(reply, injectReply));
  let session = openSession();
  /** Events queued while the page is blocked; null while it is not. */
  let queuedEvents = null;
  const sentRequests = [];
  const sendRequest = (request) => {
    faults.onSend?.(request);
    sentRequests.push(request);
    transmitMessage(request, (requestCopy) => session.receive(requestCopy));
  };
  const deliverEvent = (event) => (queuedEvents ? queuedEvents.push(event) : client.handleEvent(event));
  const pageClock = {
    ...clock,
    after: (delayMs, callback) => clock.after(delayMs, () => queuedEvents || callback()),
  };
  let agentCount = 0;
  /** The output of a replaced agent is discarded, as if its worker had terminated. */
  const startAgent = () => {
    const agentNumber = ++agentCount;
    const forwardWhileCurrent = (callback) => (message) =>
      agentNumber === agentCount && callback(structuredClone(message));
    return new DecisionAgent({
      epoch: epoch + agentNumber - 1,
      transport: {
        send: forwardWhileCurrent(sendRequest),
        onMessage: replyEmitter.on,
        onOpen: openEmitter.on,
      },
      clock,
      random,
      emitEvent: forwardWhileCurrent(deliverEvent),
    });
  };
  const client: DecisionClient = new DecisionClient({
    clock: pageClock,
    room,
    sendCommand: (command): void => member.agent.handleCommand(structuredClone(command)),
  });
  const member = {
    memberId,
    client,
    agent: startAgent() as DecisionAgent,
    faults,
    sentRequests,
    injectReply,
    reconnect() {
      session.close();
      session = openSession();
      openEmitter.emit();
    },
    restartWorker() {
      client.handleWorkerRestart();
      member.agent = startAgent();
    },
    blockPage() {
      queuedEvents = [];
    },
    unblockPage() {
      const events = queuedEvents;
      queuedEvents = null;
      events.forEach(deliverEvent);
    },
    async leave() {
      client.close();
      await member.agent.close();
      session.close();
    },
  };
  return member;
}

/** Creates an arbiter on a memory store and a manual clock. Unless `isInGracePeriod`, advances past that period. */
export async function createArbiterFixture({ isInGracePeriod = false } = {}) {
  const clock = createManualClock({ settle: () => new Promise(setImmediate) });
  const random = createSeededRandom(7);
  const skew = { ms: 0 };
  const store = createMemoryStore({ ...clock, wall: () => clock.wall() + skew.ms });
  const errors = [];
  const startArbiter = () => createArbiter({ store, clock, random, onError: (error) => errors.push(error) });
  const members: TestMember[] = [];
  const fixture = {
    clock,
    store,
    errors,
    /** Offset of the store's wall clock from `clock`. */
    skew,
    arbiter: startArbiter(),
    addMember(memberId, options = {}): TestMember {
      const member = connectMember(memberId, { host: () => fixture.arbiter, clock, random, ...options });
      members.push(member);
      return member;
    },
    async restartArbiter({ downtimeMs = 0, erasesStore = false } = {}) {
      fixture.arbiter.close();
      if (erasesStore) store.eraseData();
      await clock.advance(downtimeMs);
      fixture.arbiter = startArbiter();
      for (const member of members) member.reconnect();
    },
    /** Advances `clock` until `promise` settles. Throws after `timeoutMs`. */
    async advanceUntilSettled(promise, timeoutMs = 60_000) {
      const outcome = trackPromise(promise);
      for (let elapsedMs = 0; outcome.state === 'pending'; elapsedMs += 10) {
        if (elapsedMs >= timeoutMs) throw new Error(`The promise did not settle within ${timeoutMs} ms.`);
        await clock.advance(10);
      }
      return promise;
    },
  };
  if (!isInGracePeriod) await clock.advance(5_000);
  return fixture;
}

/** Returns an object that is updated when `promise` settles. */
export function trackPromise(promise) {
  const outcome = { state: 'pending', value: undefined, error: undefined };
  promise.then(
    (value) => Object.assign(outcome, { state: 'resolved', value }),
    (error) => Object.assign(outcome, { state: 'rejected', error }),
  );
  return outcome;
}

/** Requests lock `lockName` and holds it until `release()`. `context` is undefined until the lock is granted. */
export function holdLock(member: TestMember, lockName = 'x', options = {}) {
  const { promise: releasePromise, resolve } = Promise.withResolvers();
  const lockCall = { context: undefined, release: resolve, outcome: undefined };
  const waitForRelease = (context) => {
    lockCall.context = context;
    return releasePromise;
  };
  lockCall.outcome = trackPromise(member.client.lock(lockName, waitForRelease, options));
  return lockCall;
}

/** Calls `elect()` on `member`, and records the `LeaderContext` of each term that it wins. */
export function startCandidacy(member: TestMember, options = {}, electionName = 'x') {
  const leaderContexts = [];
  const resign = member.client.elect(electionName, options, (context) => void leaderContexts.push(context));
  const isLeader = () => leaderContexts.some(({ signal }) => !signal.aborted);
  return { leaderContexts, resign, isLeader };
}
