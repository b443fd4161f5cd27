import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { ROOT } from './paths.ts';

/**
 * Returns the command prefix that runs a command in a private network namespace, or `[]` if none is needed or
 * allowed.
 */
export function getIsolationPrefix(): string[] {
  if (process.env.HEDDLE_NETNS) return [];
  const scriptPath = join(ROOT, 'scripts/netns');
  if (spawnSync('sh', [scriptPath, 'true']).status === 0) return ['sh', scriptPath];
  console.error('Cannot create a network namespace; using the host network.');
  return [];
}

/** Runs this program again in a private network namespace and exits, unless none is needed or allowed. */
export function relaunchInNamespace(): void {
  const [isolationCommand, ...isolationArgs] = getIsolationPrefix();
  if (isolationCommand) {
    const relaunchArgs = [...isolationArgs, process.execPath, ...process.execArgv, ...process.argv.slice(1)];
    process.exit(spawnSync(isolationCommand, relaunchArgs, { stdio: 'inherit' }).status ?? 1);
  }
}
