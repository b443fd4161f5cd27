import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { createStaticCluster } from './testing/cluster.ts';

const traces = readFileSync(new URL('testing/node-traces.jsonl', import.meta.url), 'utf8')
  .trim()
  .split('\n')
  .map((line) => JSON.parse(line));

function replayTrace({ quantum, mint, topology, steps }) {
  const { a: node } = createStaticCluster({ mint: { a: mint }, topology, quantum });
  const reservationIds = new Map();
  for (const [stepIndex, [operation, ...operands]] of steps.entries()) {
    if (operation === 'advertise')
      node.advertise(operands[0], { targetOutstanding: operands[1], maximumUsefulGrant: operands[2] });
    else if (operation === 'attach')
      expect([node.prepare(operands[0]), node.activate(operands[0].id)]).toEqual([true, true]);
    else if (operation === 'complete') node.complete(reservationIds.get(operands[0]), operands[1]);
    else if (operation === 'reserve') {
      const id = node.reserve(operands[0], operands[1]);
      expect(id === null, `step ${stepIndex}`).toBe(operands[2] === null);
      reservationIds.set(operands[2], id);
    } else {
      const grantCount = node.schedule(operands[0]);
      const holdings = Object.keys(operands[2]).map((group) => [group, node.ledger.holdings(group, 'a')]);
      expect([grantCount, Object.fromEntries(holdings)], `step ${stepIndex}`).toEqual([
        operands[1],
        operands[2],
      ]);
    }
  }
  expect(node.ledger.validate()).toEqual([]);
}

test.each(traces.map((trace, index) => [index, trace]))('recorded trace %i replays exactly', (_, trace) => {
  replayTrace(trace);
});

test('a trace fails to replay with a different quantum', () => {
  expect(() => replayTrace({ ...traces[0], quantum: traces[0].quantum + 1 })).toThrow(/step/);
});
