import { randomUUID } from 'node:crypto';
import type { Browser } from 'puppeteer-core';
import { FreezableTab, launchFreezableBrowser } from '../../e2e/durability/freezable-tab.ts';
import { dropPackets } from '../../e2e/network/firewall.ts';
import { type MockApi, startMockApi } from '../../e2e/support/mock-api.ts';
import { NodePeer } from '../../e2e/support/node-peer.ts';
import { createTempDirectory } from '../../e2e/support/processes.ts';
import { type HeddleServer, startHeddleServer } from '../../e2e/support/server.ts';
import { startSite } from '../../e2e/support/site.ts';
import { sleep } from '../harness/measure.ts';
import { BUDGETS, LEASE_MS } from './budgets.ts';
import { type Fault, MEMBER_NAMES } from './fault-plan.ts';
import { type CallOptions, openBudgets, startLoads } from './member-routines.ts';

/**
 * `overspend`: one process joins another room, and so has its own supply. `decay`: leases never end, and one process
 * is killed with its storage.
 */
export const INJECTED_BUGS = ['overspend', 'decay'] as const;
export type InjectedBug = (typeof INJECTED_BUGS)[number];

const LOOP_COUNT = 3;

/** A server, a mock API for each budget, and the members that load them. */
export class SoakTestbed implements AsyncDisposable {
  readonly membersByName = new Map<string, NodePeer | FreezableTab>();
  readonly mockApis: Record<string, MockApi> = {};
  /** The errors with which the members' calls were rejected. */
  readonly unexpectedErrors: string[] = [];
  private readonly resources = new AsyncDisposableStack();
  private readonly dataDirsByName = new Map<string, string>();
  private readonly room = randomUUID();
  private readonly injectedBug: InjectedBug | undefined;
  private server!: HeddleServer;
  private browser!: Browser;
  private siteUrl = '';

  constructor(injectedBug: InjectedBug | undefined) {
    this.injectedBug = injectedBug;
  }

  async start(): Promise<void> {
    const { resources } = this;
    for (const budgetName of Object.keys(BUDGETS)) {
      const mockApi = resources.adopt(await startMockApi(), ({ close }) => close());
      mockApi.intercept = (response, call) => {
        const startedAtMs = Number(
          new URL(response.req.url ?? '', mockApi.url).searchParams.get('startedAtMs'),
        );
        Object.assign(call, { transitMs: performance.timeOrigin + call.atMs - startedAtMs });
        return false;
      };
      this.mockApis[budgetName] = mockApi;
    }
    this.server = resources.adopt(await startHeddleServer(), (server) => server.stop('SIGKILL'));
    this.siteUrl = resources.adopt(await startSite(), ({ close }) => close()).url;
    this.browser = resources.adopt(await launchFreezableBrowser(), (browser) => browser.close());
    resources.defer(async () => {
      for (const member of this.membersByName.values()) if (member instanceof NodePeer) await member.kill();
    });
    await Promise.all(MEMBER_NAMES.map((name) => this.startMember(name)));
    if (this.injectedBug === 'decay')
      await this.injectFault({ target: MEMBER_NAMES[0], kind: 'kill-and-erase', offsetMs: 0, durationMs: 0 });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.resources.disposeAsync();
  }

  getMember(name: string): NodePeer | FreezableTab {
    return this.membersByName.get(name) as NodePeer | FreezableTab;
  }

  getCallOptions(memberName: string, budgetName: string): CallOptions {
    const query = `memberId=${memberName}&holdMs=${BUDGETS[budgetName].holdMs}`;
    return { budgetName, url: `${this.mockApis[budgetName].url}/?${query}` };
  }

  async collectErrors(memberName: string): Promise<void> {
    const errors = await this.getMember(memberName).evaluate(() => unexpectedErrors.splice(0));
    this.unexpectedErrors.push(...errors.map((error) => `${memberName}: ${error}`));
  }

  /** Resolves when `fault` has ended and its target runs again. */
  async injectFault(fault: Fault): Promise<void> {
    const endFault = await this.beginFault(fault);
    await sleep(fault.durationMs);
    await endFault();
  }

  /** Returns the function that ends the fault. */
  private async beginFault({ target, kind, peerNames = [] }: Fault): Promise<() => unknown> {
    if (kind === 'drop-udp') return dropPackets('meta l4proto udp');
    if (target === 'server') {
      await this.server.stop(kind === 'kill' ? 'SIGKILL' : 'SIGTERM');
      return this.server.start;
    }
    const member = this.getMember(target);
    if (kind === 'isolate' || kind === 'partition') {
      const cutFrom = peerNames.map((name) => this.getMember(name).self).filter(Boolean);
      await member.setLinkShape({ offline: kind === 'isolate', cutFrom });
      return () => member.setLinkShape({});
    }
    if (kind === 'freeze') {
      await this.setFrozen(member, true);
      return () => this.setFrozen(member, false);
    }
    await this.collectErrors(target);
    if (kind === 'leave') await member.evaluate(() => cluster.leave());
    if (member instanceof NodePeer) await member.kill();
    else await (kind === 'kill' ? member.crash() : member.close());
    if (kind === 'kill-and-erase') this.dataDirsByName.delete(target);
    return () => this.startMember(target);
  }

  private async setFrozen(member: NodePeer | FreezableTab, isFrozen: boolean): Promise<void> {
    if (member instanceof NodePeer) return void member.child.kill(isFrozen ? 'SIGSTOP' : 'SIGCONT');
    // Chromium freezes only a hidden page. The first page is the browser's blank one.
    await (await this.browser.pages())[0].bringToFront();
    await member.setLifecycleState(isFrozen ? 'frozen' : 'active');
  }

  private async startMember(name: string): Promise<void> {
    const room = this.injectedBug === 'overspend' && name === MEMBER_NAMES[0] ? randomUUID() : this.room;
    const options = { room, signaling: this.server.signalingUrl };
    const member = name.startsWith('tab')
      ? await FreezableTab.open(this.browser, this.siteUrl, options)
      : await this.startProcess(name, options);
    this.membersByName.set(name, member);
    const leaseMs = this.injectedBug === 'decay' ? null : LEASE_MS;
    const specs = Object.entries(BUDGETS).map(([budgetName, { units, renewAfterMs }]) => ({
      budgetName,
      units,
      renewAfterMs,
      leaseMs,
    }));
    await member.evaluate(openBudgets, specs);
    const loads = Object.keys(BUDGETS).map((budgetName) => this.getCallOptions(name, budgetName));
    await member.evaluate(startLoads, { loads, loopCount: LOOP_COUNT });
  }

  private async startProcess(name: string, options: { room: string; signaling: string }): Promise<NodePeer> {
    const dataDir = this.dataDirsByName.getOrInsertComputed(name, () => createTempDirectory());
    return (await new NodePeer({ ...options, dataDir }).start()).join();
  }
}
