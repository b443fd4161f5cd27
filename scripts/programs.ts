import { spawnSync } from 'node:child_process';
import which from 'which';

interface Program {
  /** Executable names or paths, in order of preference. */
  executableNames: string[];
  /** Environment variable that overrides `executableNames`. */
  environmentVariable?: string;
  debianPackage: string;
  isLinuxOnly?: true;
}

const PROGRAMS = {
  chromium: {
    executableNames: ['chromium', 'chromium-browser', 'google-chrome'],
    environmentVariable: 'CHROMIUM_PATH',
    debianPackage: 'chromium',
  },
  firefox: {
    executableNames: ['firefox-esr', 'firefox'],
    environmentVariable: 'FIREFOX_PATH',
    debianPackage: 'firefox-esr',
  },
  redis: { executableNames: ['redis-server'], debianPackage: 'redis-server' },
  nginx: { executableNames: ['nginx', '/usr/sbin/nginx'], debianPackage: 'nginx-light' },
  git: { executableNames: ['git'], debianPackage: 'git' },
  nft: { executableNames: ['nft', '/usr/sbin/nft'], debianPackage: 'nftables', isLinuxOnly: true },
  ip: { executableNames: ['ip', '/usr/sbin/ip'], debianPackage: 'iproute2', isLinuxOnly: true },
} satisfies Record<string, Program>;

export type ProgramName = keyof typeof PROGRAMS;

function findExecutable({ executableNames: names, environmentVariable }: Program): string | undefined {
  const overridePath = environmentVariable && process.env[environmentVariable];
  return (
    (overridePath ? [overridePath] : names)
      .map((name) => which.sync(name, { nothrow: true }))
      .find(Boolean) ?? undefined
  );
}

export function getProgramPath(name: ProgramName): string {
  const path = findExecutable(PROGRAMS[name]);
  if (!path) throw new Error(formatInstallHint([PROGRAMS[name]]));
  return path;
}

function formatInstallHint(missingPrograms: Program[]): string {
  const packages = missingPrograms.map(({ debianPackage }) => debianPackage).join(' ');
  const variables = missingPrograms
    .flatMap(({ environmentVariable }) => environmentVariable ?? [])
    .join(' and ');
  const overrideHint = variables && `, or set ${variables}`;
  return `Required executables were not found on PATH. Install them (on Debian: sudo apt-get install ${packages})${overrideHint}.`;
}

function runAptGet(...args: string[]): void {
  const command = [
    'env',
    'DEBIAN_FRONTEND=noninteractive',
    'apt-get',
    '-qq',
    '-o',
    'DPkg::Lock::Timeout=120',
    ...args,
  ];
  const [file, ...commandArgs] =
    process.getuid?.() === 0 ? command : ['sudo', '--non-interactive', ...command];
  spawnSync(file as string, commandArgs, { stdio: ['ignore', 'ignore', 'inherit'] });
}

/**
 * Installs missing programs if `apt-get` runs without a password; otherwise prints their packages and exits
 * with code 1.
 */
export function ensurePrograms(names = Object.keys(PROGRAMS) as ProgramName[]): void {
  const findMissingPrograms = (): Program[] =>
    names
      .map((name): Program => PROGRAMS[name])
      .filter(
        (program) => (!program.isLinuxOnly || process.platform === 'linux') && !findExecutable(program),
      );
  const packages = findMissingPrograms().map(({ debianPackage }) => debianPackage);
  if (packages.length > 0 && which.sync('apt-get', { nothrow: true })) {
    console.error(`Installing ${packages.join(', ')}…`);
    runAptGet('update');
    runAptGet('install', '--yes', '--no-install-recommends', ...packages);
  }
  const missingPrograms = findMissingPrograms();
  if (missingPrograms.length === 0) return;
  console.error(formatInstallHint(missingPrograms));
  process.exit(1);
}
