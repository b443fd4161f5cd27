import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { ROOT } from '../../scripts/paths.ts';
import { parseBudgetFile } from '../../src/client/budgets/budget-file.ts';
import { expect } from '../support/test.ts';
import { DOC_PATHS, type Example, listExamples, writeExamples } from './examples.ts';
import { getCodeBlocks, readMarkdown } from './markdown.ts';
import { getInstalledPath, runOrThrow } from './projects.ts';
import { test } from './test.ts';

const readProjectFile = (path: string): string => readFileSync(join(ROOT, path), 'utf8');
const findUndocumentedNames = (names: string[], page: string): string[] =>
  names.filter((name) => !new RegExp(`[\`.]${name}\\b`).test(readProjectFile(page)));

function checkTypes(examples: Example[]): Promise<string> {
  const directory = writeExamples('docs-types', examples);
  // `skipLibCheck` is omitted, so that the package's declaration files are also checked.
  const compilerOptions = {
    strict: true,
    noEmit: true,
    checkJs: true,
    module: 'nodenext',
    moduleDetection: 'force',
    target: 'es2022',
    jsx: 'react-jsx',
    lib: ['esnext', 'dom'],
    types: ['node'],
  };
  writeFileSync(join(directory, 'tsconfig.json'), JSON.stringify({ compilerOptions }));
  return runOrThrow(directory, join(ROOT, 'node_modules/.bin/tsc'));
}

test('all code in the documentation type-checks against the installed package', async () => {
  const examples = listExamples();
  expect(examples.length).toBeGreaterThan(10);
  await checkTypes(examples);
  const code = "import { joinCluster } from 'heddle'; await joinCluster({ room: '', labels: 1 });";
  await expect(checkTypes([{ fileName: 'wrong.ts', code }])).rejects.toThrow(/labels/);
});

test('every budget file in the documentation loads', () => {
  const files = DOC_PATHS.flatMap((page) => getCodeBlocks(page, 'json')).filter(({ text }) =>
    text.includes('"budgets": {'),
  );
  expect(files).not.toEqual([]);
  for (const { text } of files) expect(parseBudgetFile(Buffer.from(text))).not.toEqual({});
});

test('the documentation has every flag, and uses none that does not exist', async () => {
  const extractFlags = (text: string): string[] => text.match(/(?<= )--[a-z-]+/g) ?? [];
  const shellScript = DOC_PATHS.flatMap((page) =>
    getCodeBlocks(page, 'sh').map(({ text }) => text.replaceAll('\\\n', ' ')),
  ).join('\n');
  for (const command of [
    'serve',
    'peer',
    'status',
    'evict',
    'budget list',
    'budget update',
    'budget delete',
  ]) {
    const flags = extractFlags(
      await runOrThrow(
        getInstalledPath('tarball'),
        'node_modules/.bin/heddle',
        ...command.split(' '),
        '--help',
      ),
    );
    expect(findUndocumentedNames(flags, 'docs/command-line.md')).toEqual([]);
    const usedFlags = (shellScript.match(new RegExp(`heddle ${command} [^|&#\n]*`, 'g')) ?? []).flatMap(
      extractFlags,
    );
    expect(usedFlags.filter((flag) => !flags.includes(flag))).toEqual([]);
  }
});

test('the documentation has every export and every error code', async () => {
  for (const [entry, page] of [
    ['heddle', 'api'],
    ['heddle/core', 'core'],
    ['heddle/llm', 'fetch'],
    ['heddle/react', 'react'],
  ]) {
    const listExportsScript = `console.log(Object.keys(await import('${entry}')).join(' '))`;
    const names = await runOrThrow(
      getInstalledPath('vite'),
      'node',
      '--input-type=module',
      '--eval',
      listExportsScript,
    );
    expect(findUndocumentedNames(names.trim().split(' '), `docs/${page}.md`)).toEqual([]);
  }
  const [errorCodeType] = readProjectFile('src/base/errors.ts').match(/type ErrorCode =[^;]*/) as string[];
  const codes = [...errorCodeType.matchAll(/^ {2}\| '(.*)'/gm)].map(([, code]) => code);
  const documentedCodes = [...readProjectFile('docs/errors.md').matchAll(/^\| `([a-z-]+)` \|/gm)].map(
    ([, code]) => code,
  );
  expect(documentedCodes.sort()).toEqual(codes.sort());
  expect(codes).toContain('timeout');
});

/** Returns the anchors that GitHub derives from the headings of `page`. */
function listAnchors(page: string): string[] {
  return readMarkdown(page).flatMap((token) =>
    token.type === 'heading'
      ? token.text
          .toLowerCase()
          .replace(/[^\w -]/g, '')
          .replaceAll(' ', '-')
      : [],
  );
}

function isLinkValid(page: string, href: string): boolean {
  if (URL.canParse(href)) return true;
  const [path, anchor] = href.split('#');
  const target = path ? join(dirname(page), path) : page;
  return existsSync(join(ROOT, target)) && (!anchor || listAnchors(target).includes(anchor));
}

test('every link in the documentation resolves to a file and a heading', () => {
  const brokenLinks = [...DOC_PATHS, 'CHANGELOG.md'].flatMap((page) =>
    readMarkdown(page)
      .flatMap((token) => (token.type === 'link' || token.type === 'image' ? token.href : []))
      .filter((href) => !isLinkValid(page, href))
      .map((href) => `${page}: ${href}`),
  );
  expect(brokenLinks).toEqual([]);
  expect(isLinkValid('README.md', 'docs/api.md#no-such-heading')).toBe(false);
});
