import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../../scripts/paths.ts';
import { KILOBYTES_MAX, measureSizes } from '../../scripts/sizes.ts';
import { createTempDirectory } from '../support/processes.ts';
import { expect } from '../support/test.ts';
import { getCodeBlocks } from './markdown.ts';
import { getInstalledPath, runOrThrow } from './projects.ts';
import { test, waitForOutput } from './test.ts';

for (const source of ['tarball', 'git'] as const) {
  test(`installed from ${source}: the console works, and the README's program exits with code 0`, async ({
    startProcess,
    context,
  }) => {
    const project = getInstalledPath(source);
    const env = { HEDDLE_DATA: createTempDirectory() };
    const server = startProcess(project, ['npx', '--no', '--', 'heddle', 'serve', '--port', '0'], env);
    const url = await waitForOutput(server, /running at (\S+)/);

    const [snippet] = getCodeBlocks('README.md', 'js');
    writeFileSync(join(project, 'readme.mjs'), snippet.text.replace('localhost:5173', new URL(url).host));
    const program = startProcess(project, ['node', 'readme.mjs'], env);

    const errors: Error[] = [];
    context.on('weberror', (error) => errors.push(error.error()));
    const tabs = [await context.newPage(), await context.newPage()];
    for (const tab of tabs) await tab.goto(url);
    for (const tab of tabs) {
      await tab.bringToFront();
      await tab
        .getByRole('button', { name: /^Reserve/ })
        .first()
        .click();
      await tab
        .getByRole('button', { name: /^Complete/ })
        .first()
        .click();
    }
    expect(errors).toEqual([]);

    expect(await program.exitResult).toEqual({
      code: 0,
      stdout: expect.stringContaining('admitted'),
      stderr: '',
    });
    expect(existsSync(join(project, 'node_modules/react')), 'React is optional').toBe(false);
  });
}

test('publint reports no problem', async () => {
  await runOrThrow(ROOT, 'node_modules/.bin/publint', 'run', getInstalledPath('heddle.tgz'), '--strict');
});

test('Are The Types Wrong reports no problem', async () => {
  const entryPointArgs = ['--entrypoints', '.', 'core', 'llm', 'react', 'testing'];
  await runOrThrow(
    ROOT,
    'node_modules/.bin/attw',
    getInstalledPath('heddle.tgz'),
    '--profile',
    'esm-only',
    ...entryPointArgs,
  );
});

test('the library is within its size limit on the page', async () => {
  const { page, worker } = await measureSizes();
  expect(worker, 'the worker is part of the bundle').toBeGreaterThan(10);
  expect(page).toBeLessThanOrEqual(KILOBYTES_MAX.page);
});

test('the library is within its size limit in the worker, with a server', async () => {
  const { slimWorker } = await measureSizes();
  expect(slimWorker, 'the worker is part of the bundle').toBeGreaterThan(10);
  expect(slimWorker).toBeLessThanOrEqual(KILOBYTES_MAX.worker);
});

test('the library is within its size limit in the worker, with no server', async () => {
  const { worker } = await measureSizes();
  test.fail(true, 'The worker misses this target; docs/benchmarks.md gives the figure and the cause.');
  expect(worker).toBeLessThanOrEqual(KILOBYTES_MAX.worker);
});

test('the browser entry imports no console, server or Node module', () => {
  const libraryDirectory = join(getInstalledPath('tarball'), 'node_modules/heddle/dist/lib');
  const files = new Set(['./browser.js']);
  const sources: string[] = [];
  for (const file of files) {
    expect(file, 'an import').toMatch(/^\.\//);
    const code = readFileSync(join(libraryDirectory, file), 'utf8');
    for (const [, importPath] of code.matchAll(/^import (?:.* from )?"(.*)";$/gm)) files.add(importPath);
    for (const [, source] of code.matchAll(/^\/\/(?:#region)? (\S+\.[jt]sx?)$/gm)) sources.push(source);
  }
  expect(sources).toContain('src/platform/browser/spawn-worker.ts');
  expect(sources.filter((source) => /^(src\/(ui|sim)|signaling)\/|react|node-d/.test(source))).toEqual([]);
});
