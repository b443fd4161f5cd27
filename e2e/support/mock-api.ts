import { createServer, type ServerResponse } from 'node:http';
import { listenOnLoopback } from './processes.ts';

/** One request, timestamped with `performance.now()` of the test process. */
export interface ApiCall {
  atMs: number;
  /** `Infinity` until the response ends. */
  endMs: number;
  status: number;
  /** Id of the calling member. `memberId`, `lane` and `cost` are query parameters. */
  memberId: string;
  lane: string;
  cost: number;
}

export interface CallFilter {
  fromMs?: number;
  toMs?: number;
  memberId?: string;
  lane?: string;
  status?: number;
}

function sumCosts(calls: readonly ApiCall[]): number {
  return calls.reduce((sum, { cost }) => sum + cost, 0);
}

/** Returns the maximum total cost that arrived in any interval of `windowMs`. */
export function getPeakInWindow(calls: readonly ApiCall[], windowMs: number): number {
  return getPeakOverlap(calls.map((call) => ({ ...call, endMs: call.atMs + windowMs })));
}

/** Returns the maximum total cost of concurrently open requests. */
export function getPeakOverlap(calls: readonly ApiCall[]): number {
  const events = calls
    .flatMap(({ atMs, endMs, cost }) => [
      { atMs, change: cost },
      { atMs: endMs, change: -cost },
    ])
    .sort((a, b) => a.atMs - b.atMs || a.change - b.change);
  let openCost = 0;
  let peakCost = 0;
  for (const { change: costDelta } of events) {
    openCost += costDelta;
    peakCost = Math.max(peakCost, openCost);
  }
  return peakCost;
}

/** Returns the time-weighted mean cost of open requests between `fromMs` and `toMs`. */
export function getMeanOverlap(calls: readonly ApiCall[], fromMs: number, toMs: number): number {
  const getCostTimeProduct = ({ atMs, endMs, cost }: ApiCall): number =>
    cost * Math.max(0, Math.min(endMs, toMs) - Math.max(atMs, fromMs));
  return calls.reduce((sum, call) => sum + getCostTimeProduct(call), 0) / (toMs - fromMs);
}

export interface MockApi {
  /** Accepts the query parameters `memberId`, `lane`, `cost` and `holdMs`. */
  url: string;
  /** If set, a request that exceeds `units` in any interval of `windowMs` receives status 429. */
  limit?: { units: number; windowMs: number };
  /** Called before the default handler. Returns true if it handles `response` itself. */
  intercept?: (response: ServerResponse, call: ApiCall) => boolean;
  getCalls(filter?: CallFilter): ApiCall[];
  /** Returns the total cost of the calls that match `filter`. */
  getTotalCost(filter?: CallFilter): number;
  close(): Promise<void>;
}

/** Starts an HTTP server that logs every request, as a measurement independent of Heddle. */
export async function startMockApi(): Promise<MockApi> {
  const callLog: ApiCall[] = [];

  function isOverLimit({ atMs }: ApiCall): boolean {
    if (!mockApi.limit) return false;
    const { units, windowMs } = mockApi.limit;
    const recentCalls = callLog.slice(callLog.findLastIndex((call) => call.atMs <= atMs - windowMs) + 1);
    return sumCosts(recentCalls.filter(({ status }) => status !== 429)) > units;
  }

  const server = createServer({ keepAliveTimeout: 120_000 }, (request, response) => {
    const query = new URL(request.url ?? '', 'http://localhost').searchParams;
    const call: ApiCall = {
      atMs: performance.now(),
      endMs: Number.POSITIVE_INFINITY,
      status: 200,
      memberId: query.get('memberId') ?? '',
      lane: query.get('lane') ?? '',
      cost: Number(query.get('cost') ?? 1),
    };
    callLog.push(call);
    const recordEnd = (): void => {
      call.endMs = Math.min(call.endMs, performance.now());
    };
    request.resume();
    response.on('close', recordEnd);
    // Without `no-store`, Chromium's cache lock serializes requests for the same URL.
    response.setHeader('cache-control', 'no-store').setHeader('access-control-allow-origin', '*');
    if (!mockApi.intercept?.(response, call)) {
      if (isOverLimit(call)) response.statusCode = 429;
      const sendResponse = (): void => {
        recordEnd();
        response.end('done');
      };
      if (query.has('holdMs')) setTimeout(sendResponse, Number(query.get('holdMs')));
      else sendResponse();
    }
    call.status = response.statusCode;
  });

  const mockApi: MockApi = {
    ...(await listenOnLoopback(server)),
    getCalls: ({ fromMs = 0, toMs = Number.POSITIVE_INFINITY, ...expectedFields } = {}) =>
      callLog.filter(
        (call) =>
          call.atMs >= fromMs &&
          call.atMs < toMs &&
          Object.entries(expectedFields).every(([key, value]) => call[key as keyof ApiCall] === value),
      ),
    getTotalCost: (filter) => sumCosts(mockApi.getCalls(filter)),
  };
  return mockApi;
}
