import { expect, it, onTestFinished, vi } from 'vitest';
import { createHealthCheck } from './health.ts';

it('reports a probe that never settles as unhealthy after 2 s, and runs one probe at a time', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const pendingProbe = Promise.withResolvers();
  const probeStore = vi.fn(() => pendingProbe.promise);
  const checkHealth = createHealthCheck(probeStore);
  for (let roundIndex = 0; roundIndex < 2; roundIndex++) {
    const results = Promise.all([checkHealth(), checkHealth()]);
    await vi.advanceTimersByTimeAsync(2_000);
    expect(await results).toEqual([false, false]);
  }
  expect(probeStore).toHaveBeenCalledOnce();
  pendingProbe.resolve(true);
  await vi.advanceTimersByTimeAsync(0);
  expect(await checkHealth()).toBe(true);
  expect(probeStore).toHaveBeenCalledTimes(2);
});
