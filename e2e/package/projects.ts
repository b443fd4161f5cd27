import { type ChildProcess, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ROOT } from '../../scripts/paths.ts';

/** Located outside the checkout, so that module resolution cannot reach the checkout's `node_modules`. */
export const PROJECTS_DIRECTORY = join(
  tmpdir(),
  `heddle-package-${createHash('sha256').update(ROOT).digest('hex').slice(0, 8)}`,
);

/** Returns the path of a project or tarball that `install.ts` created. */
export function getInstalledPath(
  name: 'heddle.tgz' | 'tarball' | 'git' | 'vite' | 'webpack' | 'next',
): string {
  const path = join(PROJECTS_DIRECTORY, name);
  if (!existsSync(path)) throw new Error(`${path} is missing. Run "node e2e/package/install.ts" first.`);
  return path;
}

/** `process.env` without the variables set by npm and the test runner, which a user's shell does not have. */
const USER_ENV = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) =>
      !/^(HEDDLE_|PORT$|FORCE_COLOR$|NODE_(ENV|OPTIONS)$|npm_(package|lifecycle|config_local))/.test(name),
  ),
);

export interface ProcessResult {
  code: number | null;
  stdout: string;
  stderr: string;
}

export interface RunningProcess {
  child: ChildProcess;
  /** Updated as the process writes output. */
  output: ProcessResult;
  exitResult: Promise<ProcessResult>;
  /** Sends SIGKILL to the process group. */
  kill(): Promise<unknown>;
}

export function spawnProcess(
  cwd: string,
  [file, ...args]: string[],
  env: Record<string, string> = {},
): RunningProcess {
  const child = spawn(file, args, {
    cwd,
    env: { ...USER_ENV, ...env },
    detached: true,
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  const output: ProcessResult = { code: null, stdout: '', stderr: '' };
  let isClosed = false;
  for (const stream of ['stdout', 'stderr'] as const) {
    child[stream].setEncoding('utf8').on('data', (text) => {
      output[stream] += text;
    });
  }
  const exitResult = once(child, 'close').then(([code]) => {
    isClosed = true;
    return Object.assign(output, { code });
  });
  const kill = () => {
    if (!isClosed) process.kill(-(child.pid as number), 'SIGKILL');
    return exitResult;
  };
  return { child, output, exitResult, kill };
}

/**
 * Runs `command` in `cwd` and returns its stdout. Throws an error with its output if the exit code is not 0.
 */
export async function runOrThrow(cwd: string, ...command: string[]): Promise<string> {
  const { code, stdout, stderr } = await spawnProcess(cwd, command).exitResult;
  if (code !== 0) throw new Error(`${command.join(' ')} exited with ${code}:\n${stdout}${stderr}`);
  return stdout;
}
