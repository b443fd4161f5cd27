import { test } from '@playwright/test';

/** Adds `value` to the test's annotations, which `--reporter json` prints, and returns it. */
export function recordMetric(name: string, value: number): number {
  test.info().annotations.push({ type: name, description: `${Number(value.toFixed(3))}` });
  return value;
}
