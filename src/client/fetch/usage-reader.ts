import { checkInteger } from '../../base/check.ts';
import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import type { FetchCostOptions } from '../../protocol/client-types.ts';
import { type BodyObserver, createResponseCopy } from './response-body.ts';

/** The copy fails when `getUsage` has left more than this unread. */
export const COPY_BACKLOG_BYTES_MAX = 8 * 1024 * 1024;
/** How long `getUsage` may take once the body has ended, or while the download waits for the caller to read. */
export const USAGE_TIMEOUT_MS = 5000;

/** Feeds one `getUsage` function with a copy of a response body. The copy never applies backpressure. */
export class UsageReader implements BodyObserver {
  /** Resolves to the real cost, or to undefined if it is unknown. Never rejects. */
  readonly usage: Promise<number | undefined>;
  private readonly resolveUsage: (usage: number | undefined) => void;
  private readonly timer: DeadlineTimer;
  /** Undefined once the copy accepts no more chunks. */
  private controller: ReadableStreamDefaultController<Uint8Array> | undefined;
  private failure: { reason: unknown } | undefined;
  private isFinished = false;
  private readonly getUsage: NonNullable<FetchCostOptions['getUsage']>;
  private readonly onError: (error: unknown) => void;

  constructor(getUsage: UsageReader['getUsage'], clock: Clock, onError: (error: unknown) => void) {
    this.getUsage = getUsage;
    this.onError = onError;
    const { promise, resolve } = Promise.withResolvers<number | undefined>();
    this.usage = promise;
    this.resolveUsage = resolve;
    this.timer = new DeadlineTimer(clock, () => this.finishReading(undefined));
  }

  startStream(original: Response): void {
    const source: UnderlyingDefaultSource<Uint8Array> = {
      start: (controller) => {
        this.controller = controller;
      },
      // An error discards the queued chunks, so it is deferred until they have been read.
      pull: (controller) => this.failure && controller.error(this.failure.reason),
      cancel: () => {
        this.controller = undefined;
      },
    };
    const body = new ReadableStream(source, { highWaterMark: 0, size: (chunk) => chunk.length });
    void this.readUsage(createResponseCopy(original, body));
  }

  startClone(clone: Response): void {
    void this.readUsage(clone);
  }

  receiveChunk(chunk: Uint8Array): void {
    if (!this.controller) return;
    if (-(this.controller.desiredSize ?? 0) > COPY_BACKLOG_BYTES_MAX) this.finishReading(undefined);
    // The caller's stream transfers the buffer of `chunk`.
    else this.controller.enqueue(new Uint8Array(chunk));
  }

  setBlocked(isBlocked: boolean): void {
    if (isBlocked && !this.isFinished) this.timer.scheduleWithin(USAGE_TIMEOUT_MS);
    else this.timer.stop();
  }

  endBody(failure?: { reason: unknown }): void {
    const { controller } = this;
    this.controller = undefined;
    this.failure ??= failure;
    if (!failure) controller?.close();
    else if (controller?.desiredSize === 0) controller.error(failure.reason);
    this.setBlocked(true);
  }

  private async readUsage(copy: Response): Promise<void> {
    try {
      const { getUsage } = this;
      const usage = await getUsage(copy);
      this.finishReading(usage === undefined ? usage : checkInteger('The return value of getUsage', usage));
    } catch (error) {
      // `getUsage` is expected to reject once its copy has failed.
      if (!this.failure && !this.isFinished) this.onError(error);
      this.finishReading(undefined);
    }
  }

  private finishReading(usage: number | undefined): void {
    this.isFinished = true;
    this.timer.stop();
    this.controller?.error(new DOMException('The reservation has been settled.', 'AbortError'));
    this.controller = undefined;
    this.resolveUsage(usage);
  }
}
