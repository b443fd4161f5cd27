import { expect, test } from 'vitest';
import { computeUpdate } from './budget-changes.ts';

const BASE_LANE = { parent: null, name: 'batch', weight: 2 };

test('a lane edit retains the fields that it does not change', () => {
  const spec = { units: 100, lanes: { batch: { weight: 9, max: 50 } } };
  const change = {
    kind: 'edit-lane',
    path: 'batch',
    base: BASE_LANE,
    target: { ...BASE_LANE, name: 'bulk' },
  };
  expect(computeUpdate(spec, change)).toEqual({ lanes: { bulk: { weight: 9, max: 50 } } });
  expect(() => computeUpdate(spec, { ...change, target: { ...BASE_LANE, weight: 3 } })).toThrow(
    'changed weight from 2 to 9',
  );
  expect(() => computeUpdate({ units: 1, lanes: { other: 1 } }, change)).toThrow('removed or renamed');
});

test('an update has only the changed fields, with null for a removed one', () => {
  const change = {
    kind: 'update',
    base: { units: 5, burst: 2, leaseMs: 60_000 },
    target: { units: 5, leaseMs: Infinity },
  };
  expect(computeUpdate({ units: 8, burst: 2, lanes: { default: 1 } }, change)).toEqual({
    burst: null,
    leaseMs: Infinity,
  });
});
