import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { DIST } from '../../scripts/paths.ts';

const importEntry = (entry: string) => import(pathToFileURL(join(DIST, 'lib', entry)).href);

/** Imports the Node entry of the production build. */
export const loadHeddle = (): Promise<typeof import('../../src/platform/node/index.ts')> =>
  importEntry('node.js');
export const loadLlm = (): Promise<typeof import('../../src/llm/index.ts')> => importEntry('llm.js');
export const loadCore = (): Promise<typeof import('../../src/core.ts')> => importEntry('core.js');
