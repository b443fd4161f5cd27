import type { BudgetSnapshot, BudgetSpec } from '../../src/protocol/budget-types.ts';
import type { Budget, Cluster, JoinOptions } from '../../src/protocol/client-types.ts';
import type { PeerInfo } from '../../src/protocol/cluster-types.ts';
import type { LinkShape } from '../../src/seam/seam.ts';

export interface LoadOptions {
  /** URL of the mock API. */
  url: string;
  /** Budget name. Default `api`. */
  budget?: string;
  lane?: string;
  /** Number of concurrent request loops. Default 8. */
  loopCount?: number;
  cost?: number;
  /** Duration for which the mock API delays each response. */
  holdMs?: number;
  /** If true, a loop sends its next request without reading the previous response body. */
  skipBody?: boolean;
}

declare global {
  var joinCluster: (options: JoinOptions) => Promise<Cluster>;
  var cluster: Cluster;
  var budgets: Record<string, Budget>;
  var failures: Record<string, number>;
  var startLoad: (load: LoadOptions) => void;
  var stopLoad: () => Promise<void>;
}

/** A tab or Node process that has loaded the built library. */
export abstract class Member {
  /** Member id returned by the most recent `join`. */
  self = '';
  private readonly specs = new Map<string, BudgetSpec | undefined>();
  private loads: LoadOptions[] = [];
  readonly options: JoinOptions;

  constructor(options: JoinOptions) {
    this.options = options;
  }

  /** Runs `routine` in the member. It can access the globals declared above, but not the test's closure. */
  abstract evaluate<Result, Argument>(
    routine: (argument: Argument) => Result | Promise<Result>,
    argument?: Argument,
  ): Promise<Result>;

  /** Joins the cluster. After a reload or restart, also reopens the member's budgets and restarts its loads. */
  async join(): Promise<this> {
    this.self = await this.evaluate(async (options) => {
      globalThis.cluster = await joinCluster(options);
      return cluster.self;
    }, this.options);
    for (const [name, spec] of this.specs) await this.openBudget(name, spec);
    for (const load of this.loads.splice(0)) await this.startLoad(load);
    return this;
  }

  /** Opens the budget and assigns it to the global `budgets[name]`. */
  async openBudget(name: string, spec?: BudgetSpec): Promise<void> {
    this.specs.set(name, spec);
    await this.evaluate(
      async ({ name, spec }) => {
        budgets[name] = await cluster.budget(name, spec);
      },
      { name, spec },
    );
  }

  getSnapshot(budget = 'api'): Promise<BudgetSnapshot> {
    return this.evaluate((name) => budgets[name].snapshot(), budget);
  }

  getPeers(): Promise<PeerInfo[]> {
    return this.evaluate(() => cluster.peers());
  }

  setLinkShape(shape: LinkShape): Promise<void> {
    return this.evaluate((shape) => cluster.network.shape(shape), shape);
  }

  startLoad(load: LoadOptions): Promise<void> {
    this.loads.push(load);
    return this.evaluate((load) => startLoad(load), load);
  }

  /** Stops all loads and resolves when their in-flight requests have completed. */
  stopLoad(): Promise<void> {
    this.loads = [];
    return this.evaluate(() => stopLoad());
  }

  /** Returns the number of failed load requests by error code. */
  getFailureCounts(): Promise<Record<string, number>> {
    return this.evaluate(() => failures);
  }
}
