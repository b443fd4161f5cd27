import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { BUILD_ENTRIES, resolveBuildPath } from './build.ts';
import { Member } from './member.ts';
import { terminateProcess } from './processes.ts';

interface EvaluationReply {
  id: number;
  value?: unknown;
  error?: { message: string; code?: string };
}

export class NodePeer extends Member {
  child!: ChildProcess;
  private readonly replyHandlers = new Map<number, (reply: EvaluationReply) => void>();
  private lastRequestId = 0;

  /** Forks the child process without joining the cluster. */
  async start(): Promise<this> {
    const mainPath = join(import.meta.dirname, 'node-main.js');
    this.child = fork(mainPath, [resolveBuildPath(BUILD_ENTRIES.node)], {
      execArgv: [],
      serialization: 'advanced',
    });
    const exitController = new AbortController();
    this.child.on('message', (reply: EvaluationReply) => this.replyHandlers.get(reply.id)?.(reply));
    this.child.on('exit', (code, signal) => {
      const error = { message: `The Node peer exited (${signal ?? code}).` };
      exitController.abort(error.message);
      for (const [id, handleReply] of this.replyHandlers) handleReply({ id, error });
    });
    await once(this.child, 'message', { signal: exitController.signal });
    return this;
  }

  evaluate<Result, Argument>(routine: (argument: Argument) => Result | Promise<Result>, argument?: Argument) {
    const id = ++this.lastRequestId;
    return new Promise<Result>((resolve, reject) => {
      this.replyHandlers.set(id, ({ value, error }) => {
        this.replyHandlers.delete(id);
        if (error) reject(Object.assign(new Error(error.message), error));
        else resolve(value as Result);
      });
      this.child.send({ id, source: String(routine), argument }, (error) => error && reject(error));
    });
  }

  async kill(signal: NodeJS.Signals = 'SIGKILL'): Promise<void> {
    if (this.child) await terminateProcess(this.child, signal);
  }

  /** Kills the child process, forks another on the same `dataDir`, and rejoins. */
  async restart(): Promise<void> {
    await this.kill();
    await this.start();
    await this.join();
  }
}
