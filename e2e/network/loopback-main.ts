// Runs in a network namespace with only a loopback interface, and prints the link types of two tabs as JSON.
import { startServer } from '../../signaling/server.ts';
import { createTempDirectory } from '../support/processes.ts';
import { startSite } from '../support/site.ts';
import { shareBudget } from './standalone-tabs.ts';

const [server, site] = await Promise.all([
  startServer({ port: 0, dataDir: createTempDirectory(), graceMs: 0 }),
  startSite(),
]);
console.log(JSON.stringify(await shareBudget(site.url, server.signalingUrl)));
await Promise.all([server.close(), site.close()]);
