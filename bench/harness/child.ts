/**
 * Child process of `Bench.forkModule`: calls the module export named in each IPC message and replies with the
 * result.
 */
const moduleExports = import(process.argv[2] as string);

process.on('disconnect', () => process.exit());
process.on('message', async ({ id, name, args }: { id: number; name: string; args: unknown[] }) => {
  try {
    process.send?.({ id, value: await (await moduleExports)[name](...args) });
  } catch (error) {
    process.send?.({ id, error });
  }
});
