// @vitest-environment happy-dom
import { act, cleanup, render } from '@testing-library/react';
import { createElement, StrictMode } from 'react';
import { afterEach, expect, test } from 'vitest';
import { createTestRoom } from '../test-room/index.ts';
import {
  HeddleProvider,
  useBudget,
  useBudgetSnapshot,
  useCluster,
  useClusterSnapshot,
  useLeader,
} from './index.ts';

const SPEC = { units: 5, renewAfterMs: 60_000 };

function StatusPanel() {
  const { status, budget } = useBudget('api', SPEC);
  const role = useLeader('socket') ? 'leader' : 'follower';
  return [useCluster().status, status, useBudgetSnapshot(budget)?.charged, role].join(' ');
}

const PeerCount = () => `${useClusterSnapshot()?.peers.length}`;

function renderPanel(cluster) {
  const provider = createElement(HeddleProvider, { cluster }, createElement(StatusPanel));
  return render(createElement(StrictMode, null, provider));
}

afterEach(cleanup);

test('HeddleProvider provides a member of a test room, and does not leave when it unmounts', async () => {
  globalThis.IS_REACT_ACT_ENVIRONMENT = true;
  const room = createTestRoom();
  const advanceRoom = (durationMs) => act(() => room.advance(durationMs));
  const [firstCluster, secondCluster] = [await room.join(), await room.join()];
  const firstView = renderPanel(firstCluster);
  await advanceRoom(0);
  expect(firstView.container.textContent).toBe('ready ready 0 leader');

  const secondView = renderPanel(secondCluster);
  const budget = await act(() => firstCluster.budget('api', SPEC));
  await act(() => budget.run('default', () => {}, { cost: 2 }));
  await advanceRoom(1000);
  expect(secondView.container.textContent).toBe('ready ready 2 follower');

  firstView.unmount();
  await advanceRoom(10_000);
  expect(secondView.container.textContent).toBe('ready ready 2 leader');
  expect(await act(() => budget.run('default', () => 'ran'))).toBe('ran');
});

test('useClusterSnapshot renders again when a member joins', async () => {
  globalThis.IS_REACT_ACT_ENVIRONMENT = true;
  const room = createTestRoom();
  const view = render(
    createElement(HeddleProvider, { cluster: await room.join() }, createElement(PeerCount)),
  );
  expect(view.container.textContent).toBe('0');
  await act(() => room.join());
  await act(() => room.advance(1000));
  expect(view.container.textContent).toBe('1');
});
