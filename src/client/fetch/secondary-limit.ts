import type { Clock } from '../../base/clock.ts';
import { parseJson, toObject } from '../../base/json.ts';
import { cloneResponse } from './response-body.ts';

/** A longer or slower body is not GitHub's error message. */
const BODY_LENGTH_MAX = 4096;
const BODY_TIMEOUT_MS = 1000;

/** Resolves to the start of the body of `response`, without consuming it. */
async function peekText(response: Response, clock: Clock): Promise<string> {
  const reader = cloneResponse(response).body?.getReader();
  if (!reader) return '';
  // `cancel` and `read` reject if the download has failed, which the caller observes on its own copy.
  const cancelRead = (): void => void reader.cancel().catch(() => {});
  const cancelTimer = clock.after(BODY_TIMEOUT_MS, cancelRead);
  const decoder = new TextDecoder();
  let text = '';
  while (text.length <= BODY_LENGTH_MAX) {
    const chunk = (await reader.read().catch(() => undefined))?.value;
    if (!chunk) break;
    text += decoder.decode(chunk.subarray(0, BODY_LENGTH_MAX + 1), { stream: true });
  }
  cancelTimer();
  cancelRead();
  return text;
}

export function isFromGitHub(headers: Headers): boolean {
  return Boolean(headers.get('x-ratelimit-resource') ?? headers.get('x-github-request-id'));
}

/** Whether GitHub reports a secondary limit with `status`. For GraphQL, that includes 200. */
export function canBeSecondaryLimit(status: number, headers: Headers): boolean {
  return status === 403 || status === 429 || headers.get('x-ratelimit-resource') === 'graphql';
}

/** Only the message in the body distinguishes a 403 for GitHub's secondary limit from a permission error. */
export async function hasSecondaryLimitMessage(response: Response, clock: Clock): Promise<boolean> {
  const body = toObject(parseJson(await peekText(response, clock)));
  return [body, ...Object.values(toObject(body.errors))].some((error) => {
    const { message } = toObject(error);
    return typeof message === 'string' && /secondary rate limit/i.test(message);
  });
}
