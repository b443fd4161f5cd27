import { join } from 'node:path';
import type { Bench, RemoteCall } from '../harness/bench.ts';
import { callAllMembers, type Member } from '../variants/rooms.ts';
import type { RunOptions } from './client.ts';
import type { LimiterName, LimiterOptions } from './limiters/limiter.ts';
import type { Arrival, ProviderSpec } from './provider.ts';
import type { Scenario } from './scenarios.ts';
import { PROCESS_COUNT } from './workload.ts';

export type Services = Pick<LimiterOptions, 'signalingUrl' | 'redisPort'>;

export interface RunResult {
  /** The calls that reached the provider before the run ended. `atMs` is relative to the first call. */
  arrivals: Arrival[];
  chatWaitsMs: number[];
}

/** Runs a workload from `startAtMs` to `endAtMs`. The provider's fixed windows are aligned to `resetAtMs`. */
export type StartRun = (startAtMs: number, endAtMs: number, resetAtMs?: number) => Promise<RunResult>;

const WARM_UP_PROVIDER: ProviderSpec = {
  requests: { algorithm: 'sliding-window', units: PROCESS_COUNT, windowMs: 1 },
};

/** Three client processes and one of mock providers. Each run has its own provider, room and Redis keys. */
export class Testbed {
  private readonly bench: Bench;
  private readonly services: Services;
  private readonly dataRoot: string;
  private readonly clients: Member[];
  private readonly callMockServer: RemoteCall;

  constructor(bench: Bench, services: Services) {
    this.bench = bench;
    this.services = services;
    // Cleanups run in reverse order, so the clients are killed before their providers and directories are removed.
    this.dataRoot = bench.createTempDirectory();
    this.callMockServer = bench.forkModule(new URL('./mock-server.ts', import.meta.url)).call;
    this.clients = Array.from({ length: PROCESS_COUNT }, () =>
      bench.forkModule(new URL('./client.ts', import.meta.url)),
    );
  }

  async warmUp(): Promise<void> {
    await callAllMembers(
      this.clients,
      'warmUpSdk',
      await this.callMockServer('startProvider', WARM_UP_PROVIDER, 0),
    );
  }

  /** Opens the limiter in every client process. */
  async prepareRun(scenario: Scenario, limiterName: LimiterName): Promise<StartRun> {
    const sharedId = this.bench.createRoomSecret();
    await Promise.all(
      this.clients.map(({ call }, processIndex) => {
        const dataDir = join(this.dataRoot, `${sharedId}-${processIndex}`);
        return call('openLimiter', limiterName, { ...this.services, scenario, sharedId, dataDir });
      }),
    );
    return async (startAtMs, endAtMs, resetAtMs = startAtMs) => {
      const providerUrl = await this.callMockServer('startProvider', scenario.provider, resetAtMs);
      const options = { sharedId, scenario, providerUrl, seed: this.bench.options.seed, startAtMs, endAtMs };
      const chatWaitsMs: number[][] = await Promise.all(
        this.clients.map(({ call }, processIndex) =>
          call('runWorkload', { ...options, processIndex } satisfies RunOptions),
        ),
      );
      const arrivals: Arrival[] = await this.callMockServer('getArrivals', providerUrl);
      return {
        arrivals: arrivals
          .filter(({ atMs }) => atMs < endAtMs)
          .map((arrival) => ({ ...arrival, atMs: arrival.atMs - startAtMs })),
        chatWaitsMs: chatWaitsMs.flat(),
      };
    };
  }
}
