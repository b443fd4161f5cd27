import * as v from 'valibot';
import type { Budget, Cluster, LinkShape } from '../../platform/browser/index.ts';
import {
  GENERATORS_MAX,
  type GeneratorConfig,
  GeneratorConfigSchema,
  GeneratorStatusSchema,
  LoadGenerator,
} from './generators.ts';
import { deleteMapEntry, setMapEntry } from './immutable-map.ts';
import { isConnectivityRestored } from './link-conditions.ts';
import { ManualPulses, PulseStatusSchema } from './manual-pulses.ts';
import { completeGuideStep } from './preferences.ts';
import type { ConsoleStores, TabState } from './stores.ts';

const OptionalAmountSchema = v.optional(v.pipe(v.number(), v.minValue(0)));
const LinkShapeSchema = v.object({
  latencyMs: OptionalAmountSchema,
  jitterMs: OptionalAmountSchema,
  lossRate: OptionalAmountSchema,
  bytesPerSecond: OptionalAmountSchema,
  offline: v.optional(v.boolean()),
  cutFrom: v.optional(v.array(v.string())),
});

const TabMessageSchema = v.variant('type', [
  v.object({ type: v.literal('hello') }),
  v.object({ type: v.literal('bye'), from: v.string() }),
  v.object({
    type: v.literal('state'),
    from: v.string(),
    tab: v.object({
      shape: LinkShapeSchema,
      cannotHear: v.array(v.string()),
      generators: v.array(GeneratorStatusSchema),
      pulses: v.optional(v.array(PulseStatusSchema), []),
    }),
  }),
  v.object({ type: v.literal('shape'), to: v.string(), shape: LinkShapeSchema }),
  v.object({ type: v.literal('start'), to: v.string(), plan: GeneratorConfigSchema }),
  v.object({ type: v.literal('stop'), to: v.string(), id: v.number() }),
]);
type TabMessage = v.InferOutput<typeof TabMessageSchema>;

interface TabCoordinatorOptions {
  secret: string;
  cluster: Cluster;
  store: ConsoleStores['cluster'];
  getBudget(name: string): Budget | undefined;
  onLinkChange(memberId: string, previousShape: LinkShape, nextShape: LinkShape): void;
  onTabRemoved(memberId: string): void;
}

/**
 * Exchanges state and commands among this browser's console tabs in one room. It uses a `BroadcastChannel`
 * instead of the mesh, so commands reach offline tabs and cannot reach another browser.
 */
export class TabCoordinator {
  readonly pulses: ManualPulses;
  private readonly channel: BroadcastChannel;
  private readonly selfId: string;
  private generators: LoadGenerator[] = [];
  private nextGeneratorId = 0;
  private localShape: LinkShape;
  private lastBroadcastJson = '';
  private isClosed = false;
  private readonly options: TabCoordinatorOptions;

  constructor(options: TabCoordinatorOptions) {
    this.options = options;
    this.pulses = new ManualPulses(options.cluster, () => this.broadcastState());
    this.selfId = options.cluster.self;
    this.localShape = options.cluster.snapshot().shape;
    this.channel = new BroadcastChannel(`heddle-console/v1/${options.secret}`);
    this.channel.onmessage = ({ data }) => {
      const message = v.safeParse(TabMessageSchema, data);
      if (message.success) this.handleMessage(message.output);
    };
    this.sendMessage({ type: 'hello' });
    this.broadcastState();
  }

  get isGenerating(): boolean {
    return this.generators.length > 0;
  }

  setLinkShape(memberId: string, shape: LinkShape): void {
    const previousShape = this.options.store.getState().tabs.get(memberId)?.shape ?? {};
    if (isConnectivityRestored(previousShape, shape)) completeGuideStep('heal');
    this.dispatchCommand({ type: 'shape', to: memberId, shape });
    // Optimistic update: the next command must start from `shape`, not from the tab's last broadcast state.
    const tab = this.options.store.getState().tabs.get(memberId);
    if (tab && memberId !== this.selfId) this.updateTab(memberId, { ...tab, shape });
  }

  /** Resets the link shapes of `memberIds`, and removes those ids from every other tab's `cutFrom`. */
  restoreLinks(memberIds: readonly string[]): void {
    for (const [id, { shape }] of this.options.store.getState().tabs) {
      const cutFrom = shape.cutFrom?.filter((otherId) => !memberIds.includes(otherId));
      if (memberIds.includes(id)) this.setLinkShape(id, {});
      else if (cutFrom?.length !== shape.cutFrom?.length) this.setLinkShape(id, { ...shape, cutFrom });
    }
  }

  /** Sets each tab's `cutFrom` to the members that `partitionByMember` assigns to a different partition. */
  partitionMembers(partitionByMember: ReadonlyMap<string, string>): void {
    for (const [id, { shape }] of this.options.store.getState().tabs) {
      const cutFrom = [...partitionByMember.keys()].filter(
        (otherId) => partitionByMember.get(otherId) !== partitionByMember.get(id),
      );
      this.setLinkShape(id, { ...shape, cutFrom });
    }
  }

  startGenerator(memberId: string, config: GeneratorConfig): void {
    this.dispatchCommand({ type: 'start', to: memberId, plan: config });
  }

  stopGenerator(memberId: string, id: number): void {
    this.dispatchCommand({ type: 'stop', to: memberId, id });
  }

  /** Stops this tab's generators on budget `budgetName`. */
  stopBudgetGenerators(budgetName: string): void {
    for (const generator of this.generators)
      if (generator.getStatus().budget === budgetName) this.stopGenerator(this.selfId, generator.id);
  }

  tickGenerators(): void {
    for (const generator of this.generators) generator.runTick(performance.now());
  }

  /** Broadcasts this tab's `TabState` if it differs from `lastBroadcastJson`. */
  broadcastState(): void {
    const tab: TabState = {
      shape: this.localShape,
      cannotHear: this.options.cluster
        .snapshot()
        .peers.filter(({ state }) => state !== 'alive')
        .map(({ id }) => id),
      generators: this.generators.map((generator) => generator.getStatus()),
      pulses: this.pulses.listStatuses(),
    };
    const json = JSON.stringify(tab);
    if (json === this.lastBroadcastJson) return;
    this.lastBroadcastJson = json;
    this.updateTab(this.selfId, tab);
    this.sendMessage({ type: 'state', from: this.selfId, tab });
  }

  /**
   * A crashed tab sends no `bye`. The `hello` message restores its entry if `memberId` has restarted since it
   * was detected as dead.
   */
  removeDeadTab(memberId: string): void {
    this.removeTab(memberId);
    this.sendMessage({ type: 'hello' });
  }

  private removeTab(memberId: string): void {
    const { store, onTabRemoved } = this.options;
    const { tabs } = store.getState();
    if (!tabs.has(memberId)) return;
    store.setState({ tabs: deleteMapEntry(tabs, memberId) });
    onTabRemoved(memberId);
  }

  close(): void {
    this.pulses.stopAllPulses();
    for (const generator of this.generators.splice(0)) generator.stop();
    this.sendMessage({ type: 'bye', from: this.selfId });
    this.isClosed = true;
    this.channel.close();
  }

  private sendMessage(message: TabMessage): void {
    if (!this.isClosed) this.channel.postMessage(message);
  }

  private dispatchCommand(message: Extract<TabMessage, { to: string }>): void {
    if (message.to === this.selfId) this.handleMessage(message);
    else this.sendMessage(message);
  }

  private handleMessage(message: TabMessage): void {
    if ('to' in message && message.to !== this.selfId) return;
    switch (message.type) {
      case 'state':
        this.updateTab(message.from, message.tab);
        return;
      case 'bye':
        this.removeTab(message.from);
        return;
      case 'hello':
        this.lastBroadcastJson = '';
        break;
      case 'shape':
        this.options.cluster.network.shape(message.shape);
        this.localShape = message.shape;
        break;
      case 'start': {
        const budget = this.options.getBudget(message.plan.budget);
        if (!budget || this.generators.length >= GENERATORS_MAX) return;
        this.generators.push(
          new LoadGenerator(this.nextGeneratorId++, message.plan, budget, performance.now()),
        );
        break;
      }
      case 'stop':
        this.generators.find(({ id }) => id === message.id)?.stop();
        this.generators = this.generators.filter(({ id }) => id !== message.id);
        break;
    }
    this.broadcastState();
  }

  private updateTab(memberId: string, tab: TabState): void {
    const { store, onLinkChange } = this.options;
    const { tabs } = store.getState();
    store.setState({ tabs: setMapEntry(tabs, memberId, tab) });
    onLinkChange(memberId, tabs.get(memberId)?.shape ?? {}, tab.shape);
  }
}
