import { join } from 'node:path';
import type { Bench, RemoteCall } from '../harness/bench.ts';
import { sleep } from '../harness/measure.ts';
import type { Services } from '../providers/testbed.ts';
import type { Call } from '../providers/workload.ts';
import { type CallOutcome, DRAIN_MS, VARIANT_NAMES, type VariantName } from './scenario.ts';

interface ClientProcess {
  scope: Bench;
  call: RemoteCall;
  /** The limiters to which the load balancer routes calls in this process. */
  readyVariants: Set<VariantName>;
  isKilled: boolean;
}

export interface FleetOptions {
  services: Services;
  providerUrls: Record<VariantName, string>;
  warmUpProviderUrl: string;
}

/** The application's processes, with their supervisor and load balancer. */
export class Fleet {
  private readonly processes: ClientProcess[] = [];
  private readonly bench: Bench;
  private readonly options: FleetOptions;
  private readonly roomSecret: string;
  private readonly dataRoot: string;
  private startCount = 0;

  constructor(bench: Bench, options: FleetOptions) {
    this.bench = bench;
    this.options = options;
    this.roomSecret = bench.createRoomSecret();
    this.dataRoot = bench.createTempDirectory();
  }

  /** Starts the process at `processIndex`. Each limiter receives calls as soon as it is open. */
  async startProcess(processIndex: number): Promise<void> {
    const { services, providerUrls, warmUpProviderUrl } = this.options;
    const scope = this.bench.createScope();
    const { call } = scope.forkModule(new URL('./client.ts', import.meta.url));
    const readyVariants = new Set<VariantName>();
    this.processes[processIndex] = { scope, call, readyVariants, isKilled: false };
    const startIndex = this.startCount++;
    await call('warmUpSdk', warmUpProviderUrl);
    await Promise.all(
      VARIANT_NAMES.map(async (name) => {
        const dataDir = join(this.dataRoot, `${name}-${name === 'heddle-fresh' ? startIndex : processIndex}`);
        const sharedId = `${this.roomSecret}-${name}`;
        await call('openLimiter', name, { ...services, sharedId, dataDir }, providerUrls[name]);
        readyVariants.add(name);
      }),
    );
  }

  /** Sends SIGKILL. */
  killProcess(processIndex: number): Promise<void> {
    const clientProcess = this.processes[processIndex];
    clientProcess.readyVariants.clear();
    clientProcess.isKilled = true;
    return clientProcess.scope.close();
  }

  /** Drains the process, closes its limiters, and then starts its replacement. */
  async replaceProcess(processIndex: number): Promise<void> {
    const { readyVariants, call } = this.processes[processIndex];
    readyVariants.clear();
    await sleep(DRAIN_MS);
    await call('closeLimiters');
    await this.killProcess(processIndex);
    await this.startProcess(processIndex);
  }

  /** `routingKey`, in [0, 1), selects one of the processes that are ready. */
  async routeCall(name: VariantName, call: Call, routingKey: number): Promise<CallOutcome> {
    const readyProcesses = this.processes.filter(({ readyVariants }) => readyVariants.has(name));
    const clientProcess = readyProcesses[Math.floor(routingKey * readyProcesses.length)];
    return clientProcess
      .call('makeCall', name, call)
      .catch((error) => (clientProcess.isKilled ? { status: 'killed' } : Promise.reject(error)));
  }
}
