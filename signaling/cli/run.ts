import { type Command, CommanderError } from 'commander';
import { HeddleError } from '../../src/base/errors.ts';

const EXIT_FAILURE = 1;
const EXIT_USAGE = 2;

/** An invalid flag, value or input file. The process exits with `EXIT_USAGE`. */
export class UsageError extends Error {}

function isUsageError(error: unknown): boolean {
  if (error instanceof HeddleError)
    return ['invalid-argument', 'unknown-option', 'invalid-topology'].includes(error.code);
  return error instanceof UsageError;
}

function printError(message: string): void {
  console.error(`heddle: ${message.trim().replace(/\s*\n\s*/g, ' ')}`);
}

function configureErrorOutput(command: Command): void {
  command.exitOverride().configureOutput({ outputError: (text) => printError(text.replace(/^error: /, '')) });
  for (const subcommand of command.commands) configureErrorOutput(subcommand);
}

/** Runs `program` and exits the process. An error is printed as one line on stderr. */
export async function runProgram(program: Command): Promise<never> {
  configureErrorOutput(program);
  let exitCode = 0;
  try {
    await program.parseAsync();
  } catch (error) {
    if (error instanceof CommanderError) {
      exitCode = error.exitCode === 0 ? 0 : EXIT_USAGE;
    } else {
      printError(error instanceof Error ? error.message : String(error));
      exitCode = isUsageError(error) ? EXIT_USAGE : EXIT_FAILURE;
    }
  }
  // Flush stdout before exiting. EPIPE from a closed reader, such as `head`, is ignored.
  await new Promise((resolve) => process.stdout.on('error', resolve).write('', resolve));
  process.exit(exitCode);
}

/**
 * Resolves on the first SIGINT or SIGTERM. Later signals are ignored, because npm forwards a duplicate of
 * Ctrl-C.
 */
export function waitForStopSignal(): Promise<void> {
  return new Promise((resolve) => {
    for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => resolve());
  });
}
