import { pathToFileURL } from 'node:url';
import { runInThisContext } from 'node:vm';
import { installGlobals } from './scope.js';

installGlobals(await import(pathToFileURL(process.argv[2]).href));

process.on('message', async ({ id, source, argument }) => {
  try {
    process.send({ id, value: await runInThisContext(`(${source})`)(argument) });
  } catch (error) {
    process.send({ id, error: { message: error.message, code: error.code } });
  }
});
process.on('disconnect', () => process.exit());
process.send({ ready: true });
