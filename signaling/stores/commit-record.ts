import { type Commit, type PageWrite, STORE_VERSION } from '../../src/arbiter/service/store.ts';

export interface CommitRecord {
  room: string;
  commit: Commit;
}

/**
 * Serializes a commit as one line, for the journal and for Redis pub/sub: tab-separated key and text pairs,
 * then a JSON trailer with `room` and `base`. The trailer is last so that a truncated line fails to parse.
 */
export function encodeCommit(room: string, { base, writes }: Commit): string {
  let line = '';
  for (const [key, text] of writes) line += `${key}\t${text ?? ''}\t`;
  return line + JSON.stringify([STORE_VERSION, { room, base }]);
}

/** Returns undefined if `line` is malformed or its version is not `STORE_VERSION`. */
export function parseCommit(line: string): CommitRecord | undefined {
  const fields = line.split('\t');
  let trailer: unknown;
  try {
    trailer = JSON.parse(fields.pop() as string);
  } catch {
    return undefined;
  }
  if (!Array.isArray(trailer) || trailer[0] !== STORE_VERSION || fields.length % 2 !== 0) return undefined;
  const { room, base } = trailer[1] ?? {};
  if (typeof room !== 'string' || !base) return undefined;
  const writes: PageWrite[] = [];
  for (let index = 0; index < fields.length; index += 2) {
    writes.push([fields[index] as string, fields[index + 1] || null]);
  }
  return { room, commit: { base, writes } };
}
