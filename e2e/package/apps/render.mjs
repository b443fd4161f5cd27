import { createElement } from 'react';
import { renderToString } from 'react-dom/server';

// The standard streams are opened lazily and do not keep the event loop alive, so they are opened before the
// baseline.
const { stdout } = process;
process.stderr.write('');

const resourcesBefore = process.getActiveResourcesInfo();
const heddle = await import('heddle');
const core = await import('heddle/core');
const { HeddleProvider, useBudget, useCluster, useLeader, useSlots } = await import('heddle/react');

function Status() {
  const states = [useCluster().status, useBudget('api', { units: 1 }).status, useLeader('x'), useSlots(4)];
  return states.map(String).join();
}

const html = renderToString(
  createElement(HeddleProvider, { room: 'a secret of 16+ characters' }, createElement(Status)),
);
// Waits for the module loader to close its file handles.
await new Promise((resolve) => setTimeout(resolve, 50));
await new Promise(setImmediate);
const openedResources = process
  .getActiveResourcesInfo()
  .filter((kind) => !resourcesBefore.includes(kind) && kind !== 'Immediate');
stdout.write(
  JSON.stringify({ html, openedResources, sharesErrorClass: heddle.HeddleError === core.HeddleError }),
);
