import { HeddleError } from '../../base/errors.ts';
import type { FetchNeed, FetchOptions, RunContext, WrapFetchOptions } from '../../protocol/client-types.ts';
import { FetchCall, isBuiltInFetch, resolveUrl } from './fetch-call.ts';
import type { FetchHost, FetchRoutine, FetchRun } from './fetch-host.ts';
import {
  checkFetchCostOptions,
  checkFetchOptions,
  FETCH_COST_KEYS,
  FETCH_OPTION_KEYS,
} from './fetch-options.ts';
import { PausePolicy } from './pause-policy.ts';
import { type CheckedNeed, capCharge, capEstimate, type RequestNeed, resolveNeed } from './request-cost.ts';
import { trackResponseBody } from './response-body.ts';
import { UsageReader } from './usage-reader.ts';

/** A URL with one of these schemes causes no network request, so it bypasses the budget. */
const LOCAL_SCHEMES: unknown[] = ['about:', 'blob:', 'data:', 'file:'];

export function wrapBudgetFetch(
  host: FetchHost,
  need: Pick<FetchNeed, 'budget' | 'lane' | 'getKey'>,
  options: WrapFetchOptions = {},
): typeof fetch {
  checkFetchOptions(options, [...FETCH_COST_KEYS, ...FETCH_OPTION_KEYS]);
  checkFetchCostOptions('', options);
  const { cost, getUsage, shouldPause } = options;
  return new FetchWrapper(host, [{ ...need, cost, getUsage, shouldPause }], options).fetch;
}

/** The caller has validated the `budget` and `lane` of each entry of `needs`. */
export function wrapClusterFetch(
  host: FetchHost,
  needs: FetchNeed[],
  options: FetchOptions = {},
): typeof fetch {
  checkFetchOptions(options, FETCH_OPTION_KEYS);
  for (const [index, need] of needs.entries()) checkFetchCostOptions(`needs[${index}].`, need);
  return new FetchWrapper(host, needs, options).fetch;
}

/** Reserves for each request, sends it, applies the pause that the response requires, and settles each budget. */
class FetchWrapper {
  private readonly host: FetchHost;
  private readonly needs: CheckedNeed[];
  private readonly maxWaitMs: number | undefined;
  private readonly innerFetch: typeof fetch;
  private readonly isBuiltIn: boolean;
  private readonly pausePolicy: PausePolicy;
  private readonly failedHookNames = new Set<string>();

  constructor(host: FetchHost, needs: FetchNeed[], options: FetchOptions) {
    this.host = host;
    this.needs = needs.map((need) => ({
      ...need,
      isConcurrencyLimit: need.budget.snapshot().spec.renewAfterMs === 0,
    }));
    this.maxWaitMs = options.maxWaitMs;
    // The global `fetch` is read here, not in each call, so that the wrapper can be assigned to it.
    this.innerFetch = options.fetch ?? fetch;
    this.isBuiltIn = isBuiltInFetch(this.innerFetch);
    this.pausePolicy = new PausePolicy(host, options.getPauseMs, (hookName, error) =>
      this.reportHookError(hookName, error),
    );
  }

  readonly fetch: typeof fetch = async (input, init, ...extraArguments: []) => {
    // A browser's `fetch` throws if it is called as a method of another object.
    const { innerFetch } = this;
    if (LOCAL_SCHEMES.includes(resolveUrl(input)?.protocol))
      return innerFetch(input, init, ...extraArguments);
    const call = new FetchCall(input, init, this.isBuiltIn);
    const pendingNeeds = this.needs.map((need) => resolveNeed(need, call));
    // Without a cost function, the request is queued synchronously.
    const needs = pendingNeeds.some((need) => need instanceof Promise)
      ? await Promise.all(pendingNeeds)
      : (pendingNeeds as RequestNeed[]);

    // Cleared on delivery: a response that is reachable from the routine would never be garbage-collected.
    let resolvers: PromiseWithResolvers<Response> | undefined = Promise.withResolvers();
    const { promise } = resolvers;
    let hasStarted = false;
    const routine: FetchRoutine = async (run) => {
      hasStarted = true;
      // `run.signal` also aborts on `leave`, which hands this member's slots to its peers.
      const signal = needs.some((need) => need.isConcurrencyLimit) ? run.signal : undefined;
      // The pause precedes the settlement, so that the freed units admit no other request.
      const original = await this.pausePolicy.sendRequest(call.url, needs, () =>
        innerFetch(...call.getArguments(signal), ...extraArguments),
      );
      const [response, settlement] = this.settleBudgets(run, needs, original);
      // Without a pending settlement, the caller receives the response after the run has ended.
      if (!settlement) return response;
      resolvers?.resolve(response);
      resolvers = undefined;
      return settlement;
    };
    const runRequest = (signal: AbortSignal | undefined): Promise<unknown> =>
      this.runInBudgets(needs, routine, signal).catch((error) => {
        // Not checked in advance, because the snapshot that has the limits is expensive to build.
        if (hasStarted || error?.code !== 'cost-exceeds-budget' || !needs.some(capEstimate)) throw error;
        return runRequest(signal);
      });
    runWithNativeSignal(call.signal, runRequest).then(
      (response) => resolvers?.resolve(response as Response),
      (error) => {
        // `fetch` rejects with the signal's reason, which an `aborted` error has as its cause.
        const isAbortedWait =
          call.signal?.aborted && error instanceof HeddleError && error.code === 'aborted';
        resolvers?.reject(isAbortedWait ? error.cause : error);
      },
    );
    return promise;
  };

  private runInBudgets(
    needs: RequestNeed[],
    routine: FetchRoutine,
    signal: AbortSignal | undefined,
  ): Promise<unknown> {
    const { maxWaitMs } = this;
    const runNeeds = needs.map(({ budget, lane, estimatedCost }) => ({ budget, lane, cost: estimatedCost }));
    if (runNeeds.length > 1) return this.host.runInBudgets(runNeeds, routine, { signal, maxWaitMs });
    const { budget, lane, cost } = runNeeds[0] as (typeof runNeeds)[number];
    return budget.run(lane, (context) => routine(adaptRunContext(context)), { cost, signal, maxWaitMs });
  }

  /**
   * Settles each budget as soon as its cost is known, so that a long stream delays no renewal of a request budget.
   * Returns the response for the caller, and a promise if a budget stays open.
   */
  private settleBudgets(
    run: FetchRun,
    needs: RequestNeed[],
    original: Response,
  ): [response: Response, settlement?: Promise<unknown>] {
    const openNeeds: [RequestNeed, UsageReader | undefined][] = [];
    for (const need of needs) {
      const { budget, cost, estimatedCost, getUsage, isConcurrencyLimit } = need;
      // A constant cost counts requests, and a followed redirect is a second one.
      const requestCount = original.redirected && typeof cost !== 'function' ? 2 : 1;
      if (getUsage || isConcurrencyLimit)
        openNeeds.push([need, getUsage && this.createUsageReader(getUsage)]);
      else run.settleBudget(budget, capCharge(need, estimatedCost * requestCount));
    }
    if (openNeeds.length === 0) return [original];
    run.reportProgress('arrived');
    const [response, bodyEnd] = trackResponseBody(
      original,
      openNeeds.flatMap(([, usageReader]) => usageReader ?? []),
    );
    const settlements = [];
    for (const [need, usageReader] of openNeeds)
      settlements.push(settleLater(run, need, usageReader, bodyEnd));
    return [response, Promise.all(settlements)];
  }

  private createUsageReader(getUsage: NonNullable<FetchNeed['getUsage']>): UsageReader {
    return new UsageReader(getUsage, this.host.clock, (error) => this.reportHookError('getUsage', error));
  }

  /** The request has been paid for, so a failing hook must not discard its response. */
  private reportHookError(hookName: string, error: unknown): void {
    if (this.failedHookNames.has(hookName)) return;
    this.failedHookNames.add(hookName);
    this.host.logWarning(`Heddle: the ${hookName} option of wrapFetch failed, and was ignored. ${error}`);
  }
}

async function settleLater(
  run: FetchRun,
  need: RequestNeed,
  usageReader: UsageReader | undefined,
  bodyEnd: Promise<unknown> | undefined,
): Promise<void> {
  const usage = (await usageReader?.usage) ?? need.estimatedCost;
  if (need.isConcurrencyLimit) await bodyEnd;
  run.settleBudget(need.budget, capCharge(need, usage));
}

/** A run in one budget ends with its settlement, so `charge` is sufficient. */
function adaptRunContext(context: RunContext): FetchRun {
  return {
    get signal() {
      return context.signal;
    },
    reportProgress: (stage) => (context as RunContext & FetchRun).reportProgress(stage),
    settleBudget: (_budget, cost) => context.charge(cost),
  };
}

/** A custom `fetch` may accept a polyfilled `signal` and `budget.run` does not, so its abort is forwarded to a native one. */
function runWithNativeSignal<T>(
  signal: AbortSignal | undefined,
  routine: (nativeSignal: AbortSignal | undefined) => Promise<T>,
): Promise<T> {
  if (!signal || (signal as object) instanceof AbortSignal) return routine(signal);
  const controller = new AbortController();
  const forwardAbort = (): void => controller.abort(signal.reason);
  if (signal.aborted) forwardAbort();
  signal.addEventListener('abort', forwardAbort);
  return routine(controller.signal).finally(() => signal.removeEventListener('abort', forwardAbort));
}
