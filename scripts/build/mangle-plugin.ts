import { globSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { minifySync, type Plugin, parseSync, Visitor } from 'vite';
import { ROOT } from '../paths.ts';

/** The declarations of every name that the browser or the page can read or call. */
const EXTERNAL_NAME_PATTERNS = [
  'node_modules/@typescript/*/lib/lib.{dom,webworker,es}*.d.ts',
  'src/{protocol,seam}/**/*.ts',
  'src/base/errors.ts',
];

const DOC_COMMENT_PATTERN = /^\s*\/\*\*.*?\*\//gms;

const listWords = (text: string): string[] => text.match(/[\w$]+/g) ?? [];

function readExternalNames(): Set<string> {
  return new Set(
    EXTERNAL_NAME_PATTERNS.flatMap((pattern) => {
      const paths = globSync(pattern, { cwd: ROOT });
      if (paths.length === 0) throw new Error(`No file matches ${pattern}; update ${import.meta.filename}.`);
      return paths.flatMap((path) =>
        listWords(readFileSync(join(ROOT, path), 'utf8').replace(DOC_COMMENT_PATTERN, '')),
      );
    }),
  );
}

/**
 * Returns the names of the class members, and of the methods and arrow functions of objects, in `code` that cannot leave the worker. A name is
 * excluded if it is external, occurs in a string, or is a data key of an object literal, as in every stored format.
 */
function findInternalNames(code: string): Set<string> {
  const memberNames = new Set<string>();
  const reservedNames = readExternalNames();
  const reserveWords = (text: string): void => {
    for (const word of listWords(text)) reservedNames.add(word);
  };
  new Visitor({
    ClassBody({ body }) {
      for (const member of body)
        if ('key' in member && member.key.type === 'Identifier') memberNames.add(member.key.name);
    },
    ObjectExpression({ properties }) {
      for (const property of properties) {
        if (property.type !== 'Property' || property.key.type !== 'Identifier') continue;
        (property.method || property.value.type === 'ArrowFunctionExpression'
          ? memberNames
          : reservedNames
        ).add(property.key.name);
      }
    },
    Literal: ({ value }) => reserveWords(String(value)),
    TemplateElement: ({ value }) => reserveWords(value.raw),
  }).visit(parseSync('worker.js', code).program);
  return memberNames.difference(reservedNames);
}

/** Shortens the names of internal methods and fields in a self-contained bundle. */
export const manglePlugin: Plugin = {
  name: 'mangle-internal-members',
  renderChunk(source, { fileName }) {
    const names = [...findInternalNames(source)].map((name) => name.replaceAll('$', '\\$'));
    const include = new RegExp(`^(${names.join('|')})$`);
    const { code, errors } = minifySync(fileName, source, { module: true, mangleProps: { include } });
    if (errors.length > 0) throw new Error(`Cannot minify ${fileName}: ${errors[0]?.message}`);
    return code;
  },
};
