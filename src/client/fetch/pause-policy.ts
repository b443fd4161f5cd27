import { checkNumber } from '../../base/check.ts';
import type { FetchNeed, FetchOptions } from '../../protocol/client-types.ts';
import type { FetchHost } from './fetch-host.ts';
import { decidePause, type PauseDecision } from './pause-rules.ts';
import { cloneResponse } from './response-body.ts';

/** The count of consecutive rejected rounds of requests. Keyed by budget, because its wrappers call one API. */
const rejectionCountByBudget = new WeakMap<FetchNeed['budget'], number>();

const getRejectionCount = ({ budget }: FetchNeed): number => rejectionCountByBudget.get(budget) ?? 0;

/** Pauses the budgets of a request as its response requires. */
export class PausePolicy {
  private readonly host: FetchHost;
  private readonly getPauseMs: FetchOptions['getPauseMs'];
  private readonly onHookError: (hookName: string, error: unknown) => void;

  constructor(
    host: FetchHost,
    getPauseMs: FetchOptions['getPauseMs'],
    onHookError: PausePolicy['onHookError'],
  ) {
    this.host = host;
    this.getPauseMs = getPauseMs;
    this.onHookError = onHookError;
  }

  /** Resolves to the response of `send` once its pause has been applied, so that a retry waits for it. */
  async sendRequest(
    url: URL | null,
    needs: (FetchNeed & { estimatedCost: number })[],
    send: () => Promise<Response>,
  ): Promise<Response> {
    const { clock } = this.host;
    const countByNeed = new Map(needs.map((need) => [need, getRejectionCount(need)]));
    const sentAtMs = clock.now();
    const response = await send();
    const pausableNeeds = [...countByNeed].filter(([need]) => this.isPausable(need, response));
    const request = {
      cost: Math.max(...needs.map(({ estimatedCost }) => estimatedCost)),
      elapsedMs: clock.now() - sentAtMs,
      rejectionCount: Math.max(0, ...pausableNeeds.map(([, rejectionCount]) => rejectionCount)),
    };
    const decision =
      (this.getPauseMs && (await this.callHook(this.getPauseMs, response))) ??
      (await decidePause(response, request, this.host));
    for (const [need, rejectionCount] of pausableNeeds) {
      // Concurrent requests are one round: the first rejection increments the count for all.
      if (rejectionCount === getRejectionCount(need))
        rejectionCountByBudget.set(need.budget, decision?.isRejection ? rejectionCount + 1 : 0);
      if (!decision?.durationMs) continue;
      const reason = `${url?.host || 'The server'} responded ${response.status} ${decision.explanation}`;
      need.budget.pause(decision.durationMs, reason);
    }
    return response;
  }

  private isPausable({ shouldPause = true }: FetchNeed, response: Response): boolean {
    try {
      return typeof shouldPause === 'function' ? shouldPause(response) : shouldPause;
    } catch (error) {
      this.onHookError('shouldPause', error);
      return true;
    }
  }

  private async callHook(
    getPauseMs: NonNullable<FetchOptions['getPauseMs']>,
    response: Response,
  ): Promise<PauseDecision | undefined> {
    const copy = cloneResponse(response);
    try {
      const pauseMs = await getPauseMs(copy);
      if (pauseMs === undefined) return undefined;
      const durationMs = checkNumber('The return value of getPauseMs', pauseMs);
      return { durationMs, explanation: 'and getPauseMs requested a pause.', isRejection: durationMs > 0 };
    } catch (error) {
      this.onHookError('getPauseMs', error);
      return undefined;
    } finally {
      // An unread copy would buffer the whole download. `cancel` rejects if `getPauseMs` has locked the body.
      copy.body?.cancel().catch(() => {});
    }
  }
}
