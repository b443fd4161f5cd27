import { join } from 'node:path';
import { type ESTree, type Plugin, parseSync, Visitor } from 'vite';
import { ROOT } from '../paths.ts';
import { shimsByModule } from './simple-peer-shims.ts';

const SHIMS_PATH = join(import.meta.dirname, 'simple-peer-shims.ts');

/** Replaces simple-peer's prebuilt bundle, which is mostly polyfills, with its source and `shimsByModule`. */
export const simplePeerPlugin: Plugin = {
  name: 'simple-peer-from-source',
  enforce: 'pre',
  resolveId: {
    filter: { id: /^simple-peer\/simplepeer\.min\.js$/ },
    handler: () => join(ROOT, 'node_modules/simple-peer/index.js'),
  },
  transform: {
    filter: { id: /simple-peer\/index\.js$/ },
    handler: (code) =>
      code.replace(/require\('([^']+)'\)/g, (requireCall, moduleName) =>
        moduleName in shimsByModule
          ? `require(${JSON.stringify(SHIMS_PATH)}).shimsByModule['${moduleName}']`
          : requireCall,
      ),
  },
};

/**
 * Converts TypeScript `private` members to `#private` members, whose names a minifier shortens. The source uses
 * `private` because the simulator patches methods. A name is unchanged if the file reads it in a complex
 * destructuring pattern, or on an object other than `this`, which could be another instance of the class.
 */
function convertPrivateMembers(path: string, source: string): string {
  const code = source.replace(/\bconst \{([\w\s,]+)\} = this;/g, (_, names: string) => {
    const declarators = names.match(/\w+/g)?.map((name) => `${name} = this.${name}`);
    return `const ${declarators};`;
  });
  const { program } = parseSync(path, code);
  const classBodies: ESTree.ClassBody[] = [];
  const thisAccesses: ESTree.IdentifierName[] = [];
  const excludedNames = new Set<string>();
  new Visitor({
    ClassBody: (classBody) => classBodies.push(classBody),
    MemberExpression({ object, property, computed }) {
      if (computed || property.type !== 'Identifier') return;
      if (object.type === 'ThisExpression') thisAccesses.push(property);
      else excludedNames.add(property.name);
    },
    VariableDeclarator({ id, init }) {
      if (id.type !== 'ObjectPattern' || init?.type !== 'ThisExpression') return;
      for (const name of code.slice(id.start, id.end).match(/\w+/g) ?? []) excludedNames.add(name);
    },
  }).visit(program);

  const offsets = classBodies.flatMap(({ body, start, end }) =>
    body.flatMap((member) => {
      if (!('accessibility' in member && 'key' in member) || member.accessibility !== 'private') return [];
      const { key } = member;
      if (key.type !== 'Identifier' || key.name === 'constructor' || excludedNames.has(key.name)) return [];
      return [key, ...thisAccesses]
        .filter(
          (identifier) => identifier.name === key.name && identifier.start > start && identifier.end < end,
        )
        .map((identifier) => identifier.start);
    }),
  );
  const boundaries = [0, ...new Set(offsets)].sort((a, b) => a - b);
  return boundaries
    .map((offset, index) => code.slice(offset, boundaries[index + 1]))
    .join('#')
    .replace(/\bprivate (?=(?:(?:readonly|static|async|get|set) )*\*?#)/g, '');
}

export const privateMembersPlugin: Plugin = {
  name: 'convert-private-members',
  enforce: 'pre',
  transform: {
    filter: { id: { include: /\.ts$/, exclude: /node_modules/ }, code: 'private ' },
    handler: (code, path) => convertPrivateMembers(path, code),
  },
};
