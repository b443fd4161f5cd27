/** Installs the globals that tests use in both tabs and Node peers. */
export function installGlobals(heddle) {
  const loads = new Set();
  const budgets = {};
  /** Number of failed load requests by error code, or by error name if there is no code. */
  const failures = {};

  /** Runs `loopCount` concurrent request loops through `wrapFetch` until `stopLoad` is called. */
  function startLoad({ url, budget = 'api', lane = 'default', loopCount = 8, cost = 1, holdMs, skipBody }) {
    const query = new URLSearchParams({
      memberId: globalThis.cluster.self,
      lane,
      cost,
      ...(holdMs && { holdMs }),
    });
    const abortController = new AbortController();
    // The abort signal is not forwarded to `fetch`: `stopLoad` cancels queued requests, and admitted ones
    // complete.
    const limitedFetch = budgets[budget].wrapFetch(lane, {
      cost,
      fetch: (requestUrl) => fetch(requestUrl, { cache: 'no-store' }),
    });
    async function runRequestLoop() {
      while (!abortController.signal.aborted) {
        try {
          const response = await limitedFetch(`${url}/?${query}`, { signal: abortController.signal });
          if (!skipBody) await response.text();
        } catch (error) {
          if (abortController.signal.aborted) return;
          const errorCode = typeof error.code === 'string' ? error.code : error.name;
          failures[errorCode] = (failures[errorCode] ?? 0) + 1;
          await new Promise((resolve) => setTimeout(resolve, 20));
        }
      }
    }
    loads.add({
      stop: abortController,
      done: Promise.all(Array.from({ length: loopCount }, runRequestLoop)),
    });
  }

  async function stopLoad() {
    const activeLoads = [...loads];
    loads.clear();
    for (const { stop: abortController } of activeLoads) abortController.abort();
    await Promise.all(activeLoads.map(({ done }) => done));
  }

  Object.assign(globalThis, {
    heddle,
    joinCluster: heddle.joinCluster,
    budgets,
    failures,
    startLoad,
    stopLoad,
  });
}
