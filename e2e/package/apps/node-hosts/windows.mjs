/** Emulates libuv on Windows, which cannot truncate a descriptor that was opened for appending. */
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';

const { ftruncateSync } = fs;
fs.ftruncateSync = (fd, ...args) => {
  const [, flags] = /flags:\s*(\d+)/.exec(fs.readFileSync(`/proc/self/fdinfo/${fd}`, 'utf8'));
  if (Number.parseInt(flags, 8) & fs.constants.O_APPEND)
    throw Object.assign(new Error('EPERM'), { code: 'EPERM' });
  ftruncateSync(fd, ...args);
};
syncBuiltinESMExports();
