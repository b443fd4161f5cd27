// @vitest-environment happy-dom
import { act, cleanup, render } from '@testing-library/react';
import { createElement, StrictMode } from 'react';
import { renderToString } from 'react-dom/server';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Emitter } from '../base/emitter.ts';
import * as heddle from './index.ts';

const joinCluster = vi.hoisted(() => vi.fn());
vi.mock('../platform/browser/index.ts', () => ({ joinCluster }));

const ROOM_SECRET = 'a secret of sixteen characters';

/** Returns a mock `Cluster` that records the calls of the hooks. The browser tests use a real member. */
function createMockCluster() {
  const changeEmitter = new Emitter();
  const snapshot = { state: 'joined' };
  const withdrawCandidacy = vi.fn();
  return {
    changeEmitter,
    withdrawCandidacy,
    snapshot: () => snapshot,
    subscribe: changeEmitter.on,
    budget: vi.fn(async (name) => ({ name })),
    elect: vi.fn(() => withdrawCandidacy),
    slots: vi.fn(() => null),
    releaseSlots: vi.fn(),
    leave: vi.fn(async () => {}),
  };
}

function StatusPanel({ hooks: { useCluster, useBudget, useLeader, useSlots } }) {
  return [
    useCluster().status,
    useBudget('api', { units: 5 }).status,
    useLeader('socket')?.term ?? 'follower',
    useSlots(4)?.join('') ?? 'none',
  ].join(' ');
}

function BudgetStatus({ spec }) {
  return heddle.useBudget('api', spec).status;
}

function createApp(hooks = heddle) {
  const panel = createElement('p', null, createElement(StatusPanel, { hooks }));
  return createElement(
    StrictMode,
    null,
    createElement(hooks.HeddleProvider, { room: ROOM_SECRET }, panel, panel),
  );
}

const advanceTimers = (durationMs) => act(() => vi.advanceTimersByTimeAsync(durationMs));
const getRenderedText = () => document.querySelector('p').textContent;
let cluster = createMockCluster();

beforeEach(() => {
  globalThis.IS_REACT_ACT_ENVIRONMENT = true;
  vi.useFakeTimers();
  cluster = createMockCluster();
  joinCluster.mockReset().mockResolvedValue(cluster);
});

afterEach(async () => {
  cleanup();
  await advanceTimers(5_000);
  vi.useRealTimers();
});

test('StrictMode and twenty hot reloads reuse one member, which leaves after the last unmount', async () => {
  render(createApp());
  for (let reloadCount = 0; reloadCount < 20; reloadCount++) {
    await advanceTimers(100);
    cleanup();
    vi.resetModules();
    render(createApp(await import('./index.ts')));
  }
  await advanceTimers(5_000);
  expect(getRenderedText()).toBe('ready ready follower none');
  expect(joinCluster.mock.calls).toEqual([[{ room: ROOM_SECRET }]]);
  expect(cluster.leave).not.toHaveBeenCalled();
  cleanup();
  await advanceTimers(5_000);
  expect(cluster.leave).toHaveBeenCalledOnce();
});

test('server rendering joins no room and starts no timer', () => {
  expect(renderToString(createApp())).toContain('joining opening follower none');
  expect(joinCluster).not.toHaveBeenCalled();
  expect(vi.getTimerCount()).toBe(0);
});

test('a new member waits until the previous member has left', async () => {
  const { promise: leavePromise, resolve: resolveLeave } = Promise.withResolvers();
  cluster.leave.mockReturnValueOnce(leavePromise);
  render(createApp());
  cleanup();
  await advanceTimers(2_000);
  render(createApp());
  await advanceTimers(2_000);
  expect(joinCluster).toHaveBeenCalledOnce();
  resolveLeave();
  await advanceTimers(0);
  expect(joinCluster).toHaveBeenCalledTimes(2);
});

test('components share one candidacy and one share of slots, and release both after the last unmount', async () => {
  render(createApp());
  await advanceTimers(10);
  expect(cluster.elect).toHaveBeenCalledOnce();

  const termController = new AbortController();
  cluster.slots.mockImplementation(() => [1, 3]);
  act(() => {
    cluster.elect.mock.calls[0][2]({ term: 7, signal: termController.signal });
    cluster.changeEmitter.emit();
  });
  expect(getRenderedText()).toBe('ready ready 7 13');
  termController.abort();
  await advanceTimers(0);
  expect(getRenderedText()).toBe('ready ready follower 13');

  expect(cluster.releaseSlots).not.toHaveBeenCalled();
  cleanup();
  await advanceTimers(10);
  expect(cluster.withdrawCandidacy).toHaveBeenCalledOnce();
  expect(cluster.releaseSlots.mock.calls).toEqual([[4]]);
});

test('hooks report a failed join, and throw without a provider', async () => {
  joinCluster.mockRejectedValue(new Error('no storage'));
  render(createApp());
  await advanceTimers(0);
  expect(getRenderedText()).toBe('failed failed follower none');
  expect(() => renderToString(createElement(() => heddle.useCluster().status))).toThrow('<HeddleProvider>');
});

test('useBudget passes an infinite leaseMs unchanged, waits with no timeout, and aborts on unmount', async () => {
  const spec = { units: 5, leaseMs: Number.POSITIVE_INFINITY };
  render(createElement(heddle.HeddleProvider, { room: ROOM_SECRET }, createElement(BudgetStatus, { spec })));
  await advanceTimers(100);
  const [, passedSpec, { maxWaitMs, signal }] = cluster.budget.mock.lastCall;
  expect([passedSpec, maxWaitMs, signal.aborted]).toEqual([spec, Number.POSITIVE_INFINITY, false]);
  cleanup();
  expect(signal.aborted).toBe(true);
});
