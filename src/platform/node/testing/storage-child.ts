// A child process that shares a test's data directory. Usage: `storage-child.ts DATA_DIR hold|probe|write`.
import { openFileStorage } from '../file-storage.ts';

const [dataDir, mode] = process.argv.slice(2);
const storage = await openFileStorage(dataDir, 'r');
if (mode === 'probe') {
  console.log('probing');
  for (;;) await storage.locks.getHeldNames(['a']);
}
console.log((await storage.locks.tryAcquireLock('a')) ? 'held' : 'rejected');
for (let writeCount = 1; mode === 'write'; writeCount++) {
  await storage.write('a', 'own', new Uint8Array(new Uint32Array(50_000).fill(writeCount).buffer));
  console.log(writeCount);
}
