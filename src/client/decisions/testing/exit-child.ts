/** Usage: `exit-child.ts URL SECRET DATA_DIRECTORY`. Exits as soon as its `lock()` call resolves. */
import { joinCluster } from '../../../platform/node/index.ts';

const [signaling, room, dataDir] = process.argv.slice(2);
const cluster = await joinCluster({ signaling, room, dataDir });
await cluster.lock('x', async ({ push }) => {
  await push('token');
  // With more than EAGER_CLAIMS_MAX claims and a sync in flight, the agent normally defers the next sync.
  for (let count = 1; count <= 40; count++) cluster.slots(count);
  await new Promise(setImmediate);
  cluster.slots(41);
  for (let count = 0; count < 20; count++) await undefined;
});
process.exit(0);
