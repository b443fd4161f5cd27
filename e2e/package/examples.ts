import { mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { ROOT } from '../../scripts/paths.ts';
import { getCodeBlocks } from './markdown.ts';
import { getInstalledPath, PROJECTS_DIRECTORY } from './projects.ts';

export interface Example {
  /** The page's name, the example's position in it, and its language, such as `react-2.tsx`. */
  fileName: string;
  code: string;
}

export const DOC_PATHS = [
  'README.md',
  ...readdirSync(join(ROOT, 'docs')).flatMap((file) => (file.endsWith('.md') ? `docs/${file}` : [])),
];
/** The clients that the recipes import. They are resolved in the checkout, so that no project installs them. */
const CLIENT_PACKAGES = ['openai', '@anthropic-ai', 'octokit', 'ky', 'axios', 'vitest'];

/** Returns the manual's programs. One that does not create its `cluster` gets the last example of the quick start first. */
export function listExamples(): Example[] {
  const preamble = getCodeBlocks('docs/quick-start.md', 'js').at(-1)?.text;
  return DOC_PATHS.flatMap((page) =>
    getCodeBlocks(page, 'js', 'ts', 'tsx').map(({ lang, text }, index) => ({
      fileName: `${basename(page, '.md')}-${index + 1}.${lang}`,
      code:
        /\bcluster\./.test(text) && !/joinCluster|createTestRoom/.test(text) ? `${preamble}\n${text}` : text,
    })),
  );
}

/** Writes `examples` to a new project that resolves the installed package, and returns their directory. */
export function writeExamples(projectName: string, examples: Example[]): string {
  // A sibling of the Vite project: a tsconfig.json inside it would reload the pages of a concurrent dev server test.
  const project = join(PROJECTS_DIRECTORY, projectName);
  const directory = join(project, 'examples');
  rmSync(project, { recursive: true, force: true });
  mkdirSync(join(directory, 'node_modules'), { recursive: true });
  for (const name of CLIENT_PACKAGES)
    symlinkSync(join(ROOT, 'node_modules', name), join(directory, 'node_modules', name));
  symlinkSync(join(getInstalledPath('vite'), 'node_modules'), join(project, 'node_modules'));
  writeFileSync(join(project, 'package.json'), JSON.stringify({ type: 'module' }));
  for (const { fileName, code } of examples) writeFileSync(join(directory, fileName), code);
  return directory;
}
