/** Runs one benchmark row in a dedicated process, so that rows share no heap or JIT state. */
import { Bench } from './bench.ts';

const [module, serializedOptions] = process.argv.slice(2);
const bench = new Bench(JSON.parse(serializedOptions), (result) => process.send?.(result));
const closeAndExit = (exitCode: number) => bench.close().finally(() => process.exit(exitCode));

for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => closeAndExit(1));
process.on('uncaughtException', (error) => {
  console.error(error);
  closeAndExit(1);
});

await (await import(module as string)).default(bench);
await closeAndExit(0);
