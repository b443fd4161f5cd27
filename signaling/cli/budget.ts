import { Command, InvalidArgumentError } from 'commander';
import { checkBudgetUpdate, UPDATE_FIELDS } from '../../src/protocol/budget-spec.ts';
import {
  type BudgetListEntry,
  type BudgetSpec,
  type BudgetUpdate,
  DURATION_MS_MAX,
  LEASE_MS_MIN,
} from '../../src/protocol/budget-types.ts';
import { flattenLanes, type LaneSpec } from '../../src/protocol/lanes.ts';
import { createIntegerParser } from './flags.ts';
import { UsageError } from './run.ts';
import { replaceControlCharacters } from './sanitize.ts';
import { formatJson, formatLease, formatLimit } from './spec-format.ts';
import { formatTable } from './table.ts';
import {
  createTemporaryMemberCommand,
  runAsTemporaryMember,
  type TemporaryMemberFlags,
} from './temporary-member.ts';

/** `none` removes a field. Commander would replace a parser's null with an empty string. */
type UpdateFlags = TemporaryMemberFlags & { [Field in keyof BudgetSpec]?: BudgetSpec[Field] | 'none' };

function allowNone<T>(parseValue: (text: string) => T): (text: string) => T | 'none' {
  return (text) => (text === 'none' ? text : parseValue(text));
}

/** Parses a number of milliseconds from `minMs`, or "Infinity". */
function createDurationParser(minMs: number): (text: string) => number {
  const parseInteger = createIntegerParser(minMs, DURATION_MS_MAX, ', or Infinity');
  return (text) => (/^infinity$/i.test(text) ? Number.POSITIVE_INFINITY : parseInteger(text));
}

function parseLanes(text: string): LaneSpec {
  try {
    return JSON.parse(text);
  } catch {
    throw new InvalidArgumentError('Expected JSON, such as {"chat":3,"batch":1}.');
  }
}

function formatBudgetList(budgets: BudgetListEntry[]): string {
  const rows = budgets.map(({ name, spec }) => [
    name,
    formatLimit(spec),
    formatLease(spec),
    flattenLanes(spec.lanes).length,
  ]);
  return formatTable(['Budget', 'Limit', 'Lease', 'Lanes'], rows)[0] ?? 'The room has no budgets.';
}

function listBudgets(flags: TemporaryMemberFlags & { json?: true }): Promise<void> {
  return runAsTemporaryMember(flags, async (cluster) => {
    const budgets = await cluster.listBudgets();
    return flags.json ? formatJson({ budgets }) : formatBudgetList(budgets);
  });
}

function updateBudget(name: string, flags: UpdateFlags): Promise<void> {
  const update: BudgetUpdate = Object.fromEntries(
    UPDATE_FIELDS.map((field) => [field, flags[field] === 'none' ? null : flags[field]]),
  );
  if (update.renewAfterMs === Number.POSITIVE_INFINITY) update.renewAfterMs = null;
  if (Object.values(update).every((value) => value === undefined))
    throw new UsageError(
      'Pass at least one of --units, --renew-after-ms, --lease-ms, --lanes and the other fields in --help.',
    );
  // Validated before joining, so that an invalid value is reported even if the server is unreachable.
  checkBudgetUpdate(update);
  return runAsTemporaryMember(flags, async (cluster) => {
    const budget = await cluster.budget(name);
    await budget.update(update);
    return formatBudgetList([budget.snapshot()]);
  });
}

function deleteBudget(name: string, flags: TemporaryMemberFlags): Promise<void> {
  return runAsTemporaryMember(flags, async (cluster) => {
    await cluster.deleteBudget(name);
    return replaceControlCharacters(`Deleted "${name}".`);
  });
}

export function createBudgetCommand(): Command {
  const listCommand = createTemporaryMemberCommand('list')
    .description('print the name and spec of each budget')
    .option('--json', 'print JSON')
    .action(listBudgets);
  const updateCommand = createTemporaryMemberCommand('update')
    .description('change fields of a spec, until a member declares a new spec')
    .argument('<name>', 'the name of the budget')
    .option('--units <count>', 'the size', createIntegerParser(1, Number.MAX_SAFE_INTEGER))
    .option(
      '--renew-after-ms <ms>',
      'the window; 0 makes a concurrency limit, and Infinity a fixed total',
      createDurationParser(0),
    )
    .option('--lease-ms <ms>', 'the lease; Infinity never reclaims units', createDurationParser(LEASE_MS_MIN))
    .option('--lanes <json>', 'the lanes, with their weights and limits', parseLanes)
    .option('--algorithm <name>', 'sliding-window or token-bucket')
    .option('--count-from <event>', 'end or start')
    .option(
      '--margin-ms <ms>',
      'the longest transit to the provider, or none',
      allowNone(createIntegerParser(0, DURATION_MS_MAX)),
    )
    .option(
      '--burst <count>',
      'the units that may start together, or none',
      allowNone(createIntegerParser(1, Number.MAX_SAFE_INTEGER)),
    )
    .option('--reset-every <period>', 'minute, hour, day, month or none')
    .option('--time-zone <name>', 'the IANA time zone of --reset-every')
    .action(updateBudget);
  const deleteCommand = createTemporaryMemberCommand('delete')
    .description('delete a budget and its charges for every member')
    .argument('<name>', 'the name of the budget')
    .action(deleteBudget);
  return new Command('budget')
    .description("list, update or delete a room's budgets")
    .addCommand(listCommand)
    .addCommand(updateCommand)
    .addCommand(deleteCommand);
}
