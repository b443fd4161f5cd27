import { globSync, readFileSync } from 'node:fs';
import { posix } from 'node:path';
import { expect, test } from 'vitest';

const ROOT = posix.join(import.meta.dirname, '..');
const BROWSER_ENTRY = 'src/platform/browser/index.ts';
const MEMBER_DEPENDENCIES = 'budget node replication storage seam protocol';
const LIBRARY_LAYERS = `member network arbiter client rpc ${MEMBER_DEPENDENCIES}`;

/** The path prefixes, relative to `src`, that each layer may import in addition to itself and `base`. */
const ALLOWED_IMPORTS = {
  base: '',
  ledger: '',
  seam: '',
  storage: '',
  llm: '',
  policy: 'ledger',
  protocol: 'ledger seam',
  replication: 'ledger seam',
  node: 'ledger policy seam replication',
  budget: 'node ledger policy replication seam protocol',
  network: 'seam protocol',
  arbiter: 'protocol ledger policy seam',
  member: MEMBER_DEPENDENCIES,
  client: 'protocol seam',
  'rpc/page': 'protocol seam storage client',
  'rpc/worker': 'protocol seam storage member',
  platform: LIBRARY_LAYERS,
  'test-room': LIBRARY_LAYERS,
  react: 'platform/browser/index.ts protocol',
  ui: 'platform/browser/index.ts react/index.ts',
  sim: `ledger ${LIBRARY_LAYERS}`,
  'core.ts': 'node ledger policy replication seam arbiter/pages',
  '../signaling': 'protocol seam storage arbiter platform/node',
  '../signaling/cli': '../signaling protocol platform/node/index.ts',
};

function readImportGraph() {
  const paths = globSync('{src,signaling}/**/*.{ts,tsx}', { cwd: ROOT }).filter(
    (path) => !/\.test\.|\/testing\//.test(path),
  );
  const listImports = (path) =>
    Array.from(
      readFileSync(posix.join(ROOT, path), 'utf8').matchAll(/(?:from |import\(?) ?'(\.[^']+\.tsx?)'/g),
      ([, specifier]) => posix.join(posix.dirname(path), specifier),
    );
  return new Map(paths.map((path) => [path, listImports(path)]));
}

const listEdges = (graph) => [...graph].flatMap(([path, targets]) => targets.map((target) => [path, target]));

function isImportAllowed([path, target]) {
  const hasPrefix = (file, prefix) => `${file}/`.startsWith(`${posix.join('src', prefix)}/`);
  const layer = Object.keys(ALLOWED_IMPORTS).findLast((prefix) => hasPrefix(path, prefix));
  const prefixes = layer ? `base ${layer} ${ALLOWED_IMPORTS[layer]}`.trim().split(' ') : [];
  return prefixes.some((prefix) => hasPrefix(target, prefix));
}

function findReachable(graph, start) {
  const reachable = new Set(graph.get(start));
  for (const vertex of reachable) for (const target of graph.get(vertex) ?? []) reachable.add(target);
  return reachable;
}

const listCyclicVertices = (graph) =>
  [...graph.keys()].filter((vertex) => findReachable(graph, vertex).has(vertex));

/** Merges the files of each directory, cut to `depth` path segments, into one vertex. */
function collapseDirectories(graph, depth) {
  const getDirectory = (path) =>
    path === 'src/core.ts' ? path : posix.dirname(path).split('/').slice(0, depth).join('/');
  const edges = listEdges(graph)
    .map((edge) => edge.map(getDirectory))
    .filter(([source, target]) => source !== target);
  return new Map(
    [...Map.groupBy(edges, ([source]) => source)].map(([source, group]) => [
      source,
      group.map(([, target]) => target),
    ]),
  );
}

const importGraph = readImportGraph();

test('each layer imports only the layers that are allowed for it', () => {
  expect(listEdges(importGraph).length).toBeGreaterThan(800);
  expect(listEdges(importGraph).filter((edge) => !isImportAllowed(edge))).toEqual([]);
});

test('no files import each other in a cycle', () => {
  expect(listCyclicVertices(importGraph)).toEqual([]);
});

test.each([2, 9])('no directories import each other in a cycle (depth %i)', (depth) => {
  expect(listCyclicVertices(collapseDirectories(importGraph, depth))).toEqual([]);
});

test('the page entry loads no member code and no code of heddle/llm', () => {
  const memberFiles = [...findReachable(importGraph, BROWSER_ENTRY)].filter((path) =>
    /^src\/(member|budget|node|replication|llm)\//.test(path),
  );
  expect(memberFiles).toEqual([]);
});

test.each(['src/platform/worker/main.ts', 'src/platform/node/index.ts', 'src/sim/main.ts', 'src/core.ts'])(
  '%s runs HeddleNode',
  (entry) => {
    expect(findReachable(importGraph, entry)).toContain('src/node/heddle-node.ts');
  },
);

test('only HeddleNode creates a RowWriter or a Replicator', () => {
  const isCreator = (path) =>
    /new (RowWriter|Replicator)\b/.test(readFileSync(posix.join(ROOT, path), 'utf8'));
  expect([...importGraph.keys()].filter(isCreator)).toEqual(['src/node/heddle-node.ts']);
});

test('the checks detect a forbidden import and a cycle', () => {
  expect(isImportAllowed(['src/client/cluster.ts', 'src/member/member.ts'])).toBe(false);
  expect(isImportAllowed(['src/unlisted/file.ts', 'src/base/clock.ts'])).toBe(false);
  const cyclicGraph = new Map([...importGraph, ['src/base/clock.ts', ['src/ledger/writer.ts']]]);
  expect(listCyclicVertices(collapseDirectories(cyclicGraph, 2))).toContain('src/base');
  expect(
    listCyclicVertices(
      new Map([
        ['a', ['b']],
        ['b', ['a']],
        ['c', ['a']],
      ]),
    ),
  ).toEqual(['a', 'b']);
});
