import { type ESTree, type Plugin, parseSync } from 'vite';

/** Functions that Yjs references, but calls only for content that `parseRowUpdate` rejects before it is applied. */
const UNUSED_FUNCTION_NAMES = [
  'cleanupYTextAfterTransaction',
  'readContentBinary',
  'readContentDoc',
  'readContentEmbed',
  'readContentFormat',
  'readContentJSON',
  'readContentString',
  'readContentType',
];

/** A bundler never removes methods. A row log has no other shared type, nested content or observer, and only appends. */
const UNUSED_METHOD_NAMES = Object.entries({
  Doc: [
    'getMap',
    'getText',
    'getXmlElement',
    'getXmlFragment',
    'getSubdocs',
    'getSubdocGuids',
    'load',
    'toJSON',
    'destroy',
  ],
  AbstractType: ['observe', 'observeDeep', 'unobserve', 'unobserveDeep'],
  YArray: [
    '_callObserver',
    'clone',
    'from',
    'unshift',
    'get',
    'toArray',
    'slice',
    'toJSON',
    'map',
    'forEach',
  ],
  ContentDoc: ['copy', 'integrate', 'delete', 'write'],
  ContentType: ['copy', 'integrate', 'delete', 'gc', 'write'],
}).flatMap(([className, methodNames]) => methodNames.map((methodName) => `${className}.${methodName}`));

/** Yjs logs two warnings. The logging module of lib0 imports its DOM and schema modules for that. */
const LOGGING_IMPORT = "import * as logging from 'lib0/logging';";
const LOGGING_REPLACEMENT = 'const logging = { print: console.warn, warn: console.warn };';

/** Returns the top-level `const` functions by name, and the methods as `Class.method`. */
function indexFunctions({ body }: ESTree.Program): Map<string, ESTree.Span> {
  const spanByName = new Map<string, ESTree.Span>();
  for (const statement of body) {
    if (statement.type === 'VariableDeclaration') {
      for (const { id, init } of statement.declarations)
        if (id.type === 'Identifier' && init) spanByName.set(id.name, init);
    } else if (statement.type === 'ClassDeclaration') {
      for (const member of statement.body.body)
        if (member.type === 'MethodDefinition' && member.key.type === 'Identifier')
          spanByName.set(`${statement.id?.name}.${member.key.name}`, member);
    }
  }
  return spanByName;
}

function removeUnusedFunctions(code: string, path: string): string {
  const spanByName = indexFunctions(parseSync(path, code).program);
  return [...UNUSED_FUNCTION_NAMES, ...UNUSED_METHOD_NAMES]
    .map((name) => {
      const span = spanByName.get(name);
      if (!span) throw new Error(`${path} does not declare ${name}; update ${import.meta.filename}.`);
      return { span, replacement: UNUSED_METHOD_NAMES.includes(name) ? '' : 'error.unexpectedCase' };
    })
    .sort((left, right) => right.span.start - left.span.start)
    .reduce(
      (text, { span, replacement }) => text.slice(0, span.start) + replacement + text.slice(span.end),
      code,
    )
    .replace(LOGGING_IMPORT, LOGGING_REPLACEMENT);
}

/** Removes the references that keep Y.Text, Y.Map and the XML types in a bundle. `row-log.ts` uses only Y.Array. */
export const yjsPlugin: Plugin = {
  name: 'remove-unused-yjs-types',
  enforce: 'pre',
  transform: { filter: { id: /yjs\/dist\/yjs\.mjs$/ }, handler: removeUnusedFunctions },
};
