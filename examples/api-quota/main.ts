// In an application: import { joinCluster } from 'heddle';
import { joinCluster } from '../../src/platform/browser/index.ts';
import { QUOTA } from './quota.ts';
import { bindInteractiveRequest, isShared, showError, showTabCount, startView } from './view.ts';

addEventListener('error', ({ error }) => showError(error));
startView();

// Without `signaling`, the tabs of this browser discover each other locally.
const cluster = await joinCluster({ room: 'the api-quota example' });
const api = await cluster.budget('api', {
  units: QUOTA.callCount,
  renewAfterMs: QUOTA.windowMs,
  lanes: { interactive: 3, batch: 1 },
});
const interactiveFetch = api.wrapFetch('interactive');
const batchFetch = api.wrapFetch('batch');

const sleep = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Sends batch requests indefinitely. Without Heddle, each loop sleeps for `windowMs`, which limits only this
 * tab's rate.
 */
async function runBatchLoop(): Promise<never> {
  for (;;) {
    const usesHeddle = isShared();
    const response = await (usesHeddle ? batchFetch : fetch)('/api/work', { method: 'POST' }).catch(
      showError,
    );
    if (!usesHeddle || !response) await sleep(QUOTA.windowMs);
  }
}
for (let index = 0; index < QUOTA.callCount; index++) void runBatchLoop();

bindInteractiveRequest(() => (isShared() ? interactiveFetch : fetch)('/api/work', { method: 'POST' }));

const updateTabCount = (): void =>
  showTabCount(1 + cluster.peers().filter(({ state }) => state === 'alive').length);
cluster.subscribe(updateTabCount);
updateTabCount();
