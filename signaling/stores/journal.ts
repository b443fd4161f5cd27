import {
  closeSync,
  constants,
  existsSync,
  fstatSync,
  ftruncateSync,
  openSync,
  readFileSync,
  writeSync,
} from 'node:fs';
import type { Commit } from '../../src/arbiter/service/store.ts';
import { FILE_MODE } from '../../src/platform/node/files.ts';
import { type CommitRecord, encodeCommit, parseCommit } from './commit-record.ts';

/**
 * Append-only log of the commits since the last checkpoint, one per line. It is never fsynced, so it survives
 * a process crash but not necessarily a power failure.
 */
export class Journal {
  /** True if the file did not exist before the constructor created it. */
  readonly wasMissing: boolean;
  private readonly fileDescriptor: number;
  private readonly path: string;
  private byteCount: number;

  constructor(path: string) {
    this.path = path;
    this.wasMissing = !existsSync(path);
    // Windows cannot truncate a descriptor that was opened for appending, so each write gives its position.
    this.fileDescriptor = openSync(path, constants.O_WRONLY | constants.O_CREAT, FILE_MODE);
    this.byteCount = fstatSync(this.fileDescriptor).size;
  }

  /**
   * Returns the valid records. `isCorrupt` is true if a line contains a NUL byte, or if a line before the
   * last fails to parse. An unparsable last line is a partial append, whose commit was never confirmed.
   */
  readRecords(): { records: CommitRecord[]; isCorrupt: boolean } {
    const text = readFileSync(this.path, 'utf8');
    const parsedLines = text
      .split('\n')
      .filter(Boolean)
      .map((line) => (line.includes('\0') ? undefined : parseCommit(line)));
    return {
      records: parsedLines.filter((record) => record !== undefined),
      isCorrupt: text.includes('\0') || parsedLines.slice(0, -1).includes(undefined),
    };
  }

  /**
   * The newline precedes the record, so that a partial write on a full disk cannot corrupt the next record.
   */
  appendCommit(room: string, commit: Commit): void {
    const line = Buffer.from(`\n${encodeCommit(room, commit)}`);
    const writtenBytes = writeSync(this.fileDescriptor, line, 0, line.length, this.byteCount);
    this.byteCount += writtenBytes;
    if (writtenBytes < line.length) {
      throw new Error(`Wrote ${writtenBytes} of ${line.length} bytes to ${this.path}; the disk is full.`);
    }
  }

  clearRecords(): void {
    ftruncateSync(this.fileDescriptor);
    this.byteCount = 0;
  }

  close(): void {
    closeSync(this.fileDescriptor);
  }
}
