import { describe, expect, test } from 'vitest';
import { throwOnNextCall } from './injected-exception.ts';
import { noop, openRoom, trackPromise } from './testing/room.ts';

describe('an unexpected exception in a member', () => {
  test('in prepareCommit reports a fault and rejects calls, and a restart loses no charge', async () => {
    const { simulation, clock, tabs, joinRoom } = await openRoom(1, { units: 100 });
    const [{ api, cluster, member, device }] = tabs;
    await simulation.runUntilSettled(api.run('default', noop, { cost: 30 }));
    throwOnNextCall(member.budgets.findScheduler('api'), 'prepareCommit');
    const waitingCall = trackPromise(api.run('default', noop, { cost: 80 }));
    await clock.advance(200);
    expect([waitingCall.state, api.snapshot().fault?.code, cluster.snapshot().fault?.code]).toEqual(
      Array(3).fill('internal-error'),
    );
    await expect(api.run('default', noop)).rejects.toMatchObject({ code: 'internal-error' });
    await simulation.runUntilSettled(tabs[0].leave());
    const restartedTab = await joinRoom(device);
    expect(restartedTab.api.snapshot().charged).toBeGreaterThanOrEqual(30);
    await simulation.runUntilSettled(restartedTab.api.run('default', noop));
  });

  test.each([
    ['applyDeltas', (scheduler) => scheduler.channel.replication],
    ['handleRemoteChange', (scheduler) => scheduler],
  ])('in the frame handler %s is not counted as a dropped frame', async (methodName, getTarget) => {
    const { simulation, clock, tabs } = await openRoom(2, { units: 100 });
    throwOnNextCall(getTarget(tabs[0].member.budgets.findScheduler('api')), methodName);
    await simulation.runUntilSettled(tabs[1].api.run('default', noop));
    await clock.advance(1000);
    expect(tabs[0].cluster.snapshot()).toMatchObject({ fault: { code: 'internal-error' }, droppedFrames: 0 });
    expect(tabs[1].cluster.snapshot().fault).toBeNull();
  });
});
