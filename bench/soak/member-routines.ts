/** Routines for `Member.evaluate`. They run in a tab or a process, and can use only their argument and globals. */

export interface CallOptions {
  budgetName: string;
  /** The mock API's URL, with a query. */
  url: string;
}

declare global {
  var sendCall: (options: CallOptions, runOptions?: { cost: number; maxWaitMs: number }) => Promise<void>;
  var unexpectedErrors: string[];
}

/** Defines the global `sendCall`, and keeps `loopCount` calls pending in each of `loads` until the member leaves. */
export function startLoads({ loads, loopCount }: { loads: CallOptions[]; loopCount: number }): void {
  globalThis.unexpectedErrors = [];
  globalThis.sendCall = ({ budgetName, url }, runOptions) =>
    budgets[budgetName].run(
      'default',
      async ({ signal }) => {
        const query = `cost=${runOptions?.cost ?? 1}&startedAtMs=${performance.timeOrigin + performance.now()}`;
        // The body is not read: in Chromium, a read that is pending at a freeze may never complete.
        await fetch(`${url}&${query}`, { signal, cache: 'no-store' }).catch(
          (error) => signal.aborted || Promise.reject(error),
        );
      },
      runOptions,
    );
  async function runCallLoop(load: CallOptions): Promise<void> {
    for (;;) await sendCall(load);
  }
  for (const load of loads) {
    for (let loopIndex = 0; loopIndex < loopCount; loopIndex++) {
      runCallLoop(load).catch(
        (error) => error.code === 'closed' || unexpectedErrors.push(`${error.code}: ${error}`),
      );
    }
  }
}

/** Makes one call that costs `cost`. Resolves to false if it is not admitted within `maxWaitMs`. */
export function trySendCall({ cost, maxWaitMs, ...load }: CallOptions & { cost: number; maxWaitMs: number }) {
  return sendCall(load, { cost, maxWaitMs }).then(
    () => true,
    (error) => (error.code === 'timeout' ? false : Promise.reject(error)),
  );
}

/** Opens each budget, and retries while the server is down. A `leaseMs` of null is infinite. */
export async function openBudgets(
  specs: { budgetName: string; units: number; renewAfterMs: number; leaseMs: number | null }[],
): Promise<void> {
  for (const { budgetName, leaseMs, ...spec } of specs) {
    while (!budgets[budgetName]) {
      try {
        budgets[budgetName] = await cluster.budget(budgetName, {
          ...spec,
          leaseMs: leaseMs ?? Number.POSITIVE_INFINITY,
        });
      } catch (error) {
        if (error.code !== 'arbiter-unreachable') throw error;
      }
    }
  }
}
