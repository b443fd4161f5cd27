import { readFile } from 'node:fs/promises';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { Command } from 'commander';
import { createErrorFromFault, HeddleError } from '../../src/base/errors.ts';
import { checkBudgetSpec, describeDifferences } from '../../src/protocol/budget-spec.ts';
import type { BudgetSnapshot, BudgetSpec, LaneSnapshot } from '../../src/protocol/budget-types.ts';
import type { Budget, Cluster } from '../../src/protocol/client-types.ts';
import { createFlag, createIntegerParser } from './flags.ts';
import { createRoomCommand, joinRoom, type RoomFlags } from './room.ts';
import { UsageError, waitForStopSignal } from './run.ts';
import { replaceControlCharacters } from './sanitize.ts';

const REOPEN_DELAY_MS = 1000;

interface PeerFlags extends RoomFlags {
  budgets?: string;
  metricsPort?: number;
  metricsHost: string;
}

async function readBudgetFile(path: string): Promise<Map<string, BudgetSpec>> {
  // Imported lazily for the same reason as in `joinRoom`.
  const { parseBudgetFile } = await import('../../src/platform/node/index.ts');
  try {
    return new Map(Object.entries(parseBudgetFile(await readFile(path))));
  } catch (error) {
    throw new UsageError(`Cannot load the --budgets file ${path}: ${(error as Error).message}`);
  }
}

const isMissingBudgetError = (error: unknown): boolean =>
  error instanceof HeddleError && (error.code === 'unknown-budget' || error.code === 'budget-deleted');

/** Declares `spec` only if the budget does not exist, because a declaration replaces the spec of the application. */
async function openOrCreateBudget(cluster: Cluster, name: string, spec?: BudgetSpec): Promise<Budget> {
  const options = { maxWaitMs: Number.POSITIVE_INFINITY };
  try {
    return await cluster.budget(name, undefined, options);
  } catch (error) {
    if (!spec || !isMissingBudgetError(error)) throw error;
    return cluster.budget(name, spec, options);
  }
}

function printOpenedBudget({ name, supply, spec }: BudgetSnapshot, fileSpec: BudgetSpec | undefined): void {
  console.log(replaceControlCharacters(`Opened "${name}", of ${supply} units.`));
  const differences = fileSpec ? describeDifferences(checkBudgetSpec(fileSpec), checkBudgetSpec(spec)) : [];
  if (differences.length === 0) return;
  const message = `Budget "${name}" differs from the --budgets file; "heddle budget update" changes it.`;
  console.warn(replaceControlCharacters([message, ...differences.slice(0, 8)].join(' ')));
}

/**
 * Opens each budget in `specs` and each budget that the room lists, and keeps them in `openBudgets`. Never resolves; rejects on a cluster
 * error.
 */
function openAllBudgets(
  cluster: Cluster,
  specs: Map<string, BudgetSpec>,
  openBudgets: Set<Budget>,
): Promise<never> {
  return new Promise((_, reject) => {
    const openedNames = new Set<string>();
    let lastRendezvousState: string | undefined;

    async function openBudget(name: string, spec?: BudgetSpec): Promise<void> {
      openedNames.add(name);
      try {
        const budget = await openOrCreateBudget(cluster, name, spec);
        const snapshot = budget.snapshot();
        // Any demand, even 0, ends the observer role, so this member gets its share under an infinite lease.
        budget.advertise((snapshot.lanes.find(({ leaf }) => leaf) as LaneSnapshot).lane, 0);
        openBudgets.add(budget);
        printOpenedBudget(snapshot, spec);
        await new Promise((resolve) =>
          budget.subscribe(({ fault }) => fault?.code === 'budget-deleted' && resolve(undefined)),
        );
        openBudgets.delete(budget);
        console.log(replaceControlCharacters(`Budget "${name}" was deleted.`));
      } catch (error) {
        if (!isMissingBudgetError(error)) throw error;
      }
      openedNames.delete(name);
      // The name may have been created again since the last change of the cluster snapshot.
      setTimeout(handleClusterChange, REOPEN_DELAY_MS);
    }

    function handleClusterChange(): void {
      const { budgets, fault, rendezvous } = cluster.snapshot();
      if (fault) reject(createErrorFromFault(fault));
      if (rendezvous.state === 'refused' && rendezvous.fault) reject(createErrorFromFault(rendezvous.fault));
      else if (rendezvous.state !== lastRendezvousState) {
        lastRendezvousState = rendezvous.state;
        console.log(lastRendezvousState === 'open' ? 'Connected to the server.' : 'Waiting for the server.');
      }
      for (const name of budgets) if (!openedNames.has(name)) openBudget(name).catch(reject);
    }

    for (const [name, spec] of specs) openBudget(name, spec).catch(reject);
    cluster.subscribe(handleClusterChange);
    handleClusterChange();
  });
}

async function runPeer(flags: PeerFlags): Promise<void> {
  const specs = flags.budgets === undefined ? new Map() : await readBudgetFile(flags.budgets);
  const stopSignal = waitForStopSignal();
  const cluster = await Promise.race([joinRoom(flags, false), stopSignal]);
  if (!cluster) return;
  console.log(`Joined as ${cluster.self}.`);
  const openBudgets = new Set<Budget>();
  let metricsServer: Server | undefined;
  try {
    if (flags.metricsPort !== undefined) {
      const { serveRoomMetrics } = await import('./room-metrics.ts');
      metricsServer = await serveRoomMetrics(cluster, openBudgets, flags.metricsHost, flags.metricsPort);
      console.log(`Serving metrics on port ${(metricsServer.address() as AddressInfo).port}.`);
    }
    await Promise.race([openAllBudgets(cluster, specs, openBudgets), stopSignal]);
  } finally {
    metricsServer?.close().closeAllConnections();
    await cluster.leave();
  }
  console.log('Left the room.');
}

export function createPeerCommand(): Command {
  return createRoomCommand('peer')
    .description('run a long-lived member that keeps a copy of every budget of a room')
    .addOption(createFlag('--label <text>', 'a name for this member'))
    .addOption(
      createFlag('--metrics-port <port>', "serve the room's Prometheus metrics at /metrics").argParser(
        createIntegerParser(0, 65_535),
      ),
    )
    .addOption(
      createFlag('--metrics-host <address>', 'the address that serves the metrics').default('127.0.0.1'),
    )
    .addOption(createFlag('--budgets <file>', 'a JSON file of budgets to create if they do not exist'))
    .action(runPeer);
}
