import type { Command } from 'commander';
import type { Cluster } from '../../src/protocol/client-types.ts';
import type { DecisionsSnapshot } from '../../src/protocol/decision-types.ts';
import { formatJson } from './spec-format.ts';
import { formatStatus, type RoomStatus } from './status-table.ts';
import {
  createTemporaryMemberCommand,
  runAsTemporaryMember,
  type TemporaryMemberFlags,
} from './temporary-member.ts';

async function fetchRoomStatus(cluster: Cluster): Promise<RoomStatus> {
  const budgetEntries = await cluster.listBudgets();
  const decisions = await new Promise<DecisionsSnapshot>((resolve) =>
    cluster.watchDecisions((snapshot) => snapshot.connected && resolve(snapshot)),
  );
  const budgets = await Promise.all(budgetEntries.map(({ name }) => cluster.budget(name)));
  return {
    members: cluster.peers(),
    budgets: budgets
      .map((budget) => budget.snapshot())
      .map((budget) => ({ ...budget, members: budget.members.filter(({ id }) => id !== cluster.self) })),
    decisions,
  };
}

function printStatus(flags: TemporaryMemberFlags & { json?: true }): Promise<void> {
  return runAsTemporaryMember(flags, (cluster) =>
    fetchRoomStatus(cluster).then(flags.json ? formatJson : formatStatus),
  );
}

export function createStatusCommand(): Command {
  return createTemporaryMemberCommand('status')
    .description("print a room's members, budgets and decisions, as an observer")
    .option('--json', 'print JSON')
    .action(printStatus);
}
