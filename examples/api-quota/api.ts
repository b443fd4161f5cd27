import { RateLimiterMemory, type RateLimiterRes } from 'rate-limiter-flexible';
import type { Connect } from 'vite';
import { HISTORY_SECONDS, QUOTA, type ResponseCounts } from './quota.ts';

/** Mounts a mock third-party API whose rate limiter is independent of Heddle. */
export function mountApi(app: Connect.Server): void {
  const limiter = new RateLimiterMemory({ points: QUOTA.callCount, duration: QUOTA.windowMs / 1000 });
  const countsBySecond = new Map<number, ResponseCounts>();
  const getCurrentSecond = (): number => Math.floor(Date.now() / 1000);
  const getCounts = (second: number): ResponseCounts =>
    countsBySecond.get(second) ?? { accepted: 0, rejected: 0 };

  function recordResponse(outcome: keyof ResponseCounts): void {
    const currentSecond = getCurrentSecond();
    const counts = getCounts(currentSecond);
    counts[outcome]++;
    countsBySecond.set(currentSecond, counts);
    for (const second of countsBySecond.keys())
      if (second < currentSecond - HISTORY_SECONDS) countsBySecond.delete(second);
  }

  app.use('/api/work', (_request, response) => {
    limiter.consume('global').then(
      () => {
        recordResponse('accepted');
        response.end('Done');
      },
      ({ msBeforeNext }: RateLimiterRes) => {
        recordResponse('rejected');
        response
          .writeHead(429, { 'retry-after': `${Math.ceil(msBeforeNext / 1000)}` })
          .end('Too many requests');
      },
    );
  });

  app.use('/api/history', (_request, response) => {
    const firstSecond = getCurrentSecond() - HISTORY_SECONDS;
    response.setHeader('content-type', 'application/json');
    response.end(
      JSON.stringify(Array.from({ length: HISTORY_SECONDS }, (_, offset) => getCounts(firstSecond + offset))),
    );
  });
}
