/** A body up to `READ_AHEAD_BYTES` is buffered to its end, even if the caller reads only the status. */
export const READ_AHEAD_BYTES = 64 * 1024;

/** Replaces `READ_AHEAD_BYTES` while the body is observed. It covers an event stream of about 4,000 tokens. */
export const OBSERVED_READ_AHEAD_BYTES = 1024 * 1024;

const NULL_BODY_STATUSES = [101, 103, 204, 205, 304];
/** Properties that the `Response` constructor cannot set, or restricts. */
const METADATA_KEYS = ['url', 'redirected', 'type', 'status', 'statusText', 'headers'] as const;
const BODY_METHOD_NAMES = ['arrayBuffer', 'blob', 'bytes', 'clone', 'formData', 'json', 'text'] as const;

type ChunkReader = ReadableStreamDefaultReader<Uint8Array<ArrayBuffer>>;

/** Receives a body as it is downloaded. */
export interface BodyObserver {
  /** Called first, if the other methods will deliver the body. */
  startStream(original: Response): void;
  /** Called first, if the body is not a readable web stream. */
  startClone(clone: Response): void;
  receiveChunk(chunk: Uint8Array): void;
  /** `isBlocked` is true while the read-ahead buffer is full. */
  setBlocked(isBlocked: boolean): void;
  endBody(failure?: { reason: unknown }): void;
}

/** Cancels the download of a body that was garbage-collected unread. `cancel` rejects if the download has failed. */
const bodyFinalizer = new FinalizationRegistry<ChunkReader>((reader) => reader.cancel().catch(() => {}));

function isByteStream(stream: ReadableStream): boolean {
  try {
    stream.getReader({ mode: 'byob' }).releaseLock();
    return true;
  } catch {
    // The Streams API has no other test: `getReader` throws a TypeError for a default stream.
    return false;
  }
}

/** Returns a stream of the chunks of `reader`. With `type: 'bytes'` it supports BYOB readers. */
function createForwardingStream(
  reader: ChunkReader,
  type: 'bytes' | undefined,
  strategy: QueuingStrategy<Uint8Array<ArrayBuffer>>,
  observers: readonly BodyObserver[] = [],
): ReadableStream<Uint8Array<ArrayBuffer>> {
  let hasEnded = false;
  const endBody = (failure?: { reason: unknown }): void => {
    if (!hasEnded) for (const observer of observers) observer.endBody(failure);
    hasEnded = true;
  };
  if (observers.length > 0) reader.closed.catch((reason) => endBody({ reason }));
  const source = {
    type,
    async pull(controller: ReadableByteStreamController) {
      if (!hasEnded) for (const observer of observers) observer.setBlocked(false);
      const { done, value } = await reader.read();
      if (done) {
        endBody();
        controller.close();
        controller.byobRequest?.respond(0);
        return;
      }
      for (const observer of observers) observer.receiveChunk(value);
      controller.enqueue(value);
      if ((controller.desiredSize ?? 0) <= 0) for (const observer of observers) observer.setBlocked(true);
    },
    cancel(reason: unknown) {
      endBody({ reason: reason ?? new DOMException('The body was cancelled.', 'AbortError') });
      return reader.cancel(reason);
    },
  };
  return new ReadableStream(source as UnderlyingSource, strategy);
}

/** Defines the `METADATA_KEYS` of `original` on `copy` and on every clone of `copy`. */
function copyResponseMetadata(copy: Response, original: Response): Response {
  for (const key of METADATA_KEYS) Object.defineProperty(copy, key, { value: original[key] });
  return Object.defineProperty(copy, 'clone', {
    value: () => copyResponseMetadata(Response.prototype.clone.call(copy), copy),
    configurable: true,
    writable: true,
  });
}

/** Returns a `Response` with `body` and the metadata of `original`. It holds no reference to `original`. */
export function createResponseCopy(original: Response, body: BodyInit | null): Response {
  const status = Math.max(200, Math.min(original.status, 599));
  return copyResponseMetadata(new Response(body, { status, headers: original.headers }), original);
}

/** The copy has no body if that of `original` has been read, or cannot be cloned. */
export function cloneResponse(original: Response): Response {
  const { body, bodyUsed, status } = original;
  if (!body || bodyUsed || body.locked || !original.clone || NULL_BODY_STATUSES.includes(status))
    return createResponseCopy(original, null);
  const clone = original.clone();
  return clone.body instanceof ReadableStream ? clone : createResponseCopy(original, clone.body);
}

/** Makes `original` read its body from `copy`. Methods that are own properties of `original` are kept. */
function delegateBody(original: Response, copy: Response): Response {
  for (const key of ['body', 'bodyUsed'] as const)
    Object.defineProperty(original, key, { get: () => copy[key], configurable: true });
  for (const name of BODY_METHOD_NAMES) {
    if (name in original && !Object.hasOwn(original, name))
      Object.defineProperty(original, name, {
        value: () => copy[name](),
        configurable: true,
        writable: true,
      });
  }
  return original;
}

/** For a body that is a Node stream, as in node-fetch. `finish` means that a `PassThrough` has buffered all of it. */
function waitForNodeStreamEnd(stream: import('node:stream').Duplex): Promise<unknown> {
  return new Promise((resolve) => {
    if (stream.destroyed || stream.writableFinished) resolve(undefined);
    else for (const eventName of ['finish', 'end', 'close']) stream.once(eventName, resolve);
  });
}

/**
 * Returns a response equivalent to `original`, and a promise that resolves when its body has ended, failed, been
 * cancelled or been garbage-collected unread. The promise holds no reference to the response.
 */
export function trackResponseBody(
  original: Response,
  observers: readonly BodyObserver[],
): [response: Response, bodyEnd?: Promise<unknown>] {
  const sourceStream = original.body;
  const hasBody = sourceStream && !NULL_BODY_STATUSES.includes(original.status);
  // The underlying `fetch` may have read the body itself, or have returned one that is not a web stream.
  if (!hasBody || sourceStream.locked !== false || original.bodyUsed) {
    for (const observer of observers) observer.startClone(cloneResponse(original));
    const bodyEnd =
      hasBody && 'once' in Object(original.body) ? waitForNodeStreamEnd(original.body as never) : undefined;
    void notifyBodyEnd(observers, bodyEnd);
    return [original, bodyEnd];
  }

  for (const observer of observers) observer.startStream(original);
  const streamType = isByteStream(sourceStream) ? 'bytes' : undefined;
  const sourceReader = sourceStream.getReader();
  // Two streams are needed: one with a pending read is reachable from the socket, and is never garbage-collected.
  // The outer stream (highWaterMark 0) has a pending read only while the caller has one.
  const bufferedReader = createForwardingStream(
    sourceReader,
    undefined,
    {
      highWaterMark: observers.length > 0 ? OBSERVED_READ_AHEAD_BYTES : READ_AHEAD_BYTES,
      size: getChunkSize,
    },
    observers,
  ).getReader();
  const body = createForwardingStream(bufferedReader, streamType, { highWaterMark: 0 });
  bodyFinalizer.register(body, bufferedReader);
  const copy = createResponseCopy(original, body);
  // Platform APIs such as `Cache.put` read a response's internal body, so a plain `Response` is replaced by
  // `copy`. Any other object is returned itself, which preserves its class and its fields.
  const isPlainResponse = original.constructor === Response && Object.keys(original).length === 0;
  return [isPlainResponse ? copy : delegateBody(original, copy), Promise.allSettled([sourceReader.closed])];
}

async function notifyBodyEnd(observers: readonly BodyObserver[], bodyEnd: unknown): Promise<void> {
  await bodyEnd;
  for (const observer of observers) observer.endBody();
}

function getChunkSize(chunk: Uint8Array): number {
  return chunk.byteLength ?? 1;
}
