/** An application process. It hosts every limiter, so that a kill or a restart affects all of them equally. */
import { once } from 'node:events';
import OpenAI from 'openai';
import { createClient, streamCompletion } from '../providers/sdk.ts';
import type { Call } from '../providers/workload.ts';
import { type ConnectionOptions, LIMITER_FACTORIES, type ResilientLimiter } from './limiters.ts';
import { CALL_TIMEOUT_MS, type CallOutcome, type VariantName } from './scenario.ts';

export { warmUpSdk } from '../providers/sdk.ts';

const variants = {} as Record<VariantName, { limiter: ResilientLimiter; openai: OpenAI }>;

export async function openLimiter(
  name: VariantName,
  options: ConnectionOptions,
  providerUrl: string,
): Promise<void> {
  const limiter = await LIMITER_FACTORIES[name](options);
  variants[name] = { limiter, openai: createClient(providerUrl, limiter.fetch) };
}

export async function closeLimiters(): Promise<void> {
  await Promise.all(Object.values(variants).map(({ limiter }) => limiter.close()));
}

export async function makeCall(name: VariantName, call: Call): Promise<CallOutcome> {
  const { limiter, openai } = variants[name];
  const calledAtMs = performance.now();
  const abortController = new AbortController();
  const { signal } = abortController;
  const timeout = setTimeout(() => abortController.abort(), CALL_TIMEOUT_MS);
  let acceptedAtMs: number | undefined;
  const recordAcceptance = (): void => {
    acceptedAtMs = performance.now();
    clearTimeout(timeout);
  };
  try {
    await Promise.race([limiter.waitForAdmission?.(signal), once(signal, 'abort')]);
    await streamCompletion(openai, call, recordAcceptance, signal);
  } catch (error) {
    if (error instanceof OpenAI.APIUserAbortError) return { status: 'timed-out', waitMs: CALL_TIMEOUT_MS };
    throw error;
  }
  return {
    status: acceptedAtMs === undefined ? 'rejected' : 'useful',
    waitMs: (acceptedAtMs ?? performance.now()) - calledAtMs,
  };
}
