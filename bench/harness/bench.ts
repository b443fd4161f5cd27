import { type ChildProcess, fork, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type BrowserContext, chromium, type Page } from '@playwright/test';
import getPort from 'get-port';
import { Redis } from 'ioredis';
import { DIST } from '../../scripts/paths.ts';
import { getProgramPath } from '../../scripts/programs.ts';
import { waitUntil } from './measure.ts';
import type { Comparison, Metric, Result, Scaling, Utilization } from './results.ts';
import { evaluateComparison, evaluateMetric, evaluateScaling, evaluateUtilization } from './results.ts';
import { serveModule } from './site.ts';

/** Calls an export of a module in another process or tab. Arguments and results must be serializable. */
// biome-ignore lint/suspicious/noExplicitAny: the result type differs for each export
export type RemoteCall = (name: string, ...args: unknown[]) => Promise<any>;

/** The command-line options that rows read. */
export interface BenchOptions {
  /** If true, endurance rows run for the full duration of their targets. */
  long?: boolean;
  scenario?: string[];
  limiter?: string[];
  seed: number;
}

/** The context passed to a benchmark row. `close` releases every resource that the row started through it. */
export class Bench {
  private readonly cleanups: (() => unknown)[] = [];
  readonly options: BenchOptions;
  private readonly reportResult: (result: Result) => void;

  constructor(options: BenchOptions, reportResult: (result: Result) => void) {
    this.options = options;
    this.reportResult = reportResult;
  }

  recordComparison(comparison: Comparison): void {
    this.reportResult(evaluateComparison(comparison));
  }

  recordMetric(metric: Metric): void {
    this.reportResult(evaluateMetric(metric));
  }

  recordScaling(scaling: Scaling): void {
    this.reportResult(evaluateScaling(scaling));
  }

  recordUtilization(utilization: Utilization): void {
    this.reportResult(evaluateUtilization(utilization));
  }

  /** Returns a context whose resources can be released before those of this one. */
  createScope(): Bench {
    const scope = new Bench(this.options, this.reportResult);
    this.addCleanup(() => scope.close());
    return scope;
  }

  addCleanup(cleanup: () => unknown): void {
    this.cleanups.push(cleanup);
  }

  async close(): Promise<void> {
    for (const cleanup of this.cleanups.splice(0).reverse()) await cleanup();
  }

  createRoomSecret(): string {
    return randomUUID();
  }

  createTempDirectory(): string {
    const directory = mkdtempSync(join(tmpdir(), 'heddle-bench-'));
    this.addCleanup(() => rmSync(directory, { recursive: true, force: true, maxRetries: 5 }));
    return directory;
  }

  /**
   * Starts `heddle serve` on an empty store, so its first decision is delayed by the grace period of one
   * lease.
   */
  async startServer(
    ...flags: string[]
  ): Promise<{ url: string; signalingUrl: string; port: number; pid: number }> {
    const port = await getPort();
    const args = [
      join(DIST, 'cli/heddle.js'),
      'serve',
      '--port',
      `${port}`,
      '--data',
      this.createTempDirectory(),
      ...flags,
    ];
    const pid = this.trackProcess(spawn(process.execPath, args, { stdio: 'ignore' }));
    const url = `http://localhost:${port}`;
    await waitUntil(
      'the server',
      () =>
        fetch(`${url}/healthz`).then(
          ({ ok }) => ok,
          () => false,
        ),
      { everyMs: 50 },
    );
    return { url, signalingUrl: `ws://localhost:${port}/signal`, port, pid };
  }

  /** Starts Redis on loopback with persistence disabled, its fastest configuration. */
  async startRedis(): Promise<{ url: string; port: number }> {
    const port = await getPort();
    const args = [
      '--port',
      `${port}`,
      '--bind',
      '127.0.0.1',
      '--save',
      '',
      '--dir',
      this.createTempDirectory(),
    ];
    this.trackProcess(spawn(getProgramPath('redis'), args, { stdio: 'ignore' }));
    const url = `redis://127.0.0.1:${port}`;
    const client = new Redis(url).on('error', () => {});
    await client.ping();
    client.disconnect();
    return { url, port };
  }

  /** Runs `module` in a child process. */
  forkModule(module: URL): { call: RemoteCall; pid: number } {
    const child = fork(new URL('./child.ts', import.meta.url), [module.href], { serialization: 'advanced' });
    const pendingCalls = new Map<number, { resolve(value: unknown): void; reject(error: unknown): void }>();
    let lastCallId = 0;
    child.on('message', ({ id, value, error }: { id: number; value: unknown; error: unknown }) => {
      if (error) pendingCalls.get(id)?.reject(error);
      else pendingCalls.get(id)?.resolve(value);
      pendingCalls.delete(id);
    });
    child.on('exit', () => {
      for (const { reject } of pendingCalls.values())
        reject(new Error(`The child process of ${module} exited with a call pending.`));
    });
    const call: RemoteCall = (name, ...args) =>
      new Promise((resolve, reject) => {
        pendingCalls.set(++lastCallId, { resolve, reject });
        child.send({ id: lastCallId, name, args });
      });
    return { call, pid: this.trackProcess(child) };
  }

  /** Launches Chromium with an on-disk profile, because an incognito context keeps IndexedDB in memory. */
  async launchBrowser(
    options: Parameters<typeof chromium.launchPersistentContext>[1] = {},
    profileDirectory = this.createTempDirectory(),
  ): Promise<BrowserContext> {
    const executablePath = getProgramPath('chromium');
    const context = await chromium.launchPersistentContext(profileDirectory, { executablePath, ...options });
    this.addCleanup(() => context.close());
    return context;
  }

  /** Serves `module`, which may import `heddle`. Returns a function that opens it in a new tab. */
  async serveSite(
    module: URL,
  ): Promise<(context: BrowserContext) => Promise<{ call: RemoteCall; page: Page }>> {
    const { url, close } = await serveModule(module, this.createTempDirectory());
    this.addCleanup(close);
    return async (context) => {
      const page = await context.newPage();
      page.on('pageerror', (error) => console.error(error));
      await page.goto(url);
      return {
        page,
        call: (name, ...args) =>
          page.evaluate(({ name, args }) => globalThis.moduleExports[name](...args), { name, args }),
      };
    };
  }

  private trackProcess(child: ChildProcess): number {
    const exitPromise = once(child, 'exit');
    this.addCleanup(() => child.kill('SIGKILL') && exitPromise);
    return child.pid as number;
  }
}
