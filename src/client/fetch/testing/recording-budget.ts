import { systemClock } from '../../../base/clock.ts';
import { createAbortError } from '../../../base/errors.ts';
import { wrapBudgetFetch } from '../fetch.ts';

/** `budget.wrapFetch` for a recording budget. */
export function wrapFetch(budget, lane, options, hostOverrides) {
  const host = {
    clock: systemClock,
    random: Math.random,
    logWarning: (message) => budget.warnings.push(message),
    getArbiterTimeMs: async () => Date.now(),
    ...hostOverrides,
  };
  return wrapBudgetFetch(host, { budget, lane }, options);
}

/** A mock budget that logs the `run` and `pause` calls of `wrapFetch`. It admits every run once `admission` resolves. */
export function createRecordingBudget(renewAfterMs) {
  const leaveController = new AbortController();
  const budget = {
    openReservationCount: 0,
    callLog: [],
    warnings: [],
    admission: undefined,
    leaveCluster: () => leaveController.abort(new Error('The member left.')),
    snapshot: () => ({ spec: { renewAfterMs } }),
    pause: (ms, reason) => budget.callLog.push({ ms, reason }),
    async run(lane, routine, { cost, signal }) {
      await budget.admission;
      if (signal?.aborted) throw createAbortError(signal);
      budget.openReservationCount++;
      try {
        return await routine({
          charge: (chargedCost) => {
            cost = chargedCost;
          },
          reportProgress() {},
          signal: AbortSignal.any([leaveController.signal, signal ?? leaveController.signal]),
        });
      } finally {
        budget.openReservationCount--;
        budget.callLog.push({ lane, cost });
      }
    },
  };
  return budget;
}
