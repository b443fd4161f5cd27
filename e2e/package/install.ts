/**
 * Installs the package into test projects. It requires the npm registry, so it runs outside the tests'
 * network namespace.
 */
import { cpSync, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import lockfile from '../../package-lock.json' with { type: 'json' };
import { ROOT } from '../../scripts/paths.ts';
import { PROJECTS_DIRECTORY, runOrThrow } from './projects.ts';

const WEBPACK_PACKAGES = ['webpack@5.114.5', 'webpack-cli@6.0.1'];
const NEXT_PACKAGES = ['next@16.5.3', 'react', 'react-dom'];
const REACT_APP_PACKAGES = [
  'vite',
  '@vitejs/plugin-react',
  'react',
  'react-dom',
  '@types/react',
  '@types/node',
].map((name) => `${name}@${lockfile.packages[`node_modules/${name}`].version}`);

async function createProject(name: string, ...args: string[]): Promise<void> {
  const directory = join(PROJECTS_DIRECTORY, name);
  mkdirSync(directory);
  writeFileSync(
    join(directory, 'package.json'),
    JSON.stringify({ name: `${name}-app`, private: true, type: 'module' }),
  );
  await runOrThrow(directory, 'npm', 'install', '--prefer-offline', '--no-audit', ...args);
}

async function installFromTarball(): Promise<void> {
  const [{ filename }] = JSON.parse(
    await runOrThrow(ROOT, 'npm', 'pack', '--json', '--pack-destination', PROJECTS_DIRECTORY),
  );
  const tarball = join(PROJECTS_DIRECTORY, 'heddle.tgz');
  renameSync(join(PROJECTS_DIRECTORY, filename), tarball);
  // `--ignore-scripts` verifies that no dependency needs a compilation or download at install time.
  await createProject('tarball', '--ignore-scripts', tarball);
  await createProject('vite', '--ignore-scripts', tarball, ...REACT_APP_PACKAGES);
  await createProject('webpack', '--ignore-scripts', tarball, ...WEBPACK_PACKAGES);
  if (process.argv.includes('--long'))
    await createProject('next', '--ignore-scripts', tarball, ...NEXT_PACKAGES);
}

/** Installs from a temporary Git repository that contains the working tree, including uncommitted changes. */
async function installFromGit(): Promise<void> {
  const repository = join(PROJECTS_DIRECTORY, 'repository');
  const shouldCopy = (path: string): boolean =>
    !['.git', 'node_modules', 'dist', '.heddle'].includes(basename(path));
  cpSync(ROOT, repository, { recursive: true, filter: shouldCopy });
  const gitConfig = ['user.name=Test', 'user.email=test@example.invalid', 'commit.gpgsign=false'];
  const runGit = (...args: string[]) =>
    runOrThrow(repository, 'git', ...gitConfig.flatMap((setting) => ['-c', setting]), ...args);
  await runGit('init');
  await runGit('add', '--all');
  await runGit('commit', '--no-verify', '--message', 'The working tree');
  await createProject('git', `git+${pathToFileURL(repository)}`);
}

rmSync(PROJECTS_DIRECTORY, { recursive: true, force: true });
mkdirSync(PROJECTS_DIRECTORY);
await Promise.all([installFromTarball(), installFromGit()]);
