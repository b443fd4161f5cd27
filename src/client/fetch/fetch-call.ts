/** Members of `RequestInit`. `fetch` reads them by name, so they may be inherited or non-enumerable getters. */
const INIT_KEYS = [
  ...['body', 'cache', 'credentials', 'dispatcher', 'duplex', 'headers', 'integrity', 'keepalive'],
  ...['method', 'mode', 'priority', 'redirect', 'referrer', 'referrerPolicy', 'signal', 'window'],
];

/** Also true for the `Request` of another realm or `fetch` implementation. */
function isRequest(input: unknown): input is Request {
  return typeof (input as Request | undefined)?.url === 'string';
}

/** Resolves a relative URL as the global `fetch` does. Node has no base URL, so localhost is substituted. */
export function resolveUrl(input: RequestInfo | URL): URL | null {
  const baseUrl = globalThis.document?.baseURI ?? globalThis.location?.href ?? 'http://localhost';
  return URL.parse(isRequest(input) ? input.url : String(input), baseUrl);
}

/** True for the runtime's own `fetch`, which is native code in a browser and a wrapper of undici in Node. */
export function isBuiltInFetch(fetchFunction: typeof fetch): boolean {
  return fetchFunction.name === 'fetch' && /\[native code\]|internal\/deps\/undici/.test(`${fetchFunction}`);
}

function copyInit(init: RequestInit): RequestInit {
  const keys = new Set(INIT_KEYS);
  for (const key in init) keys.add(key);
  const entries = Array.from(keys, (key) => [key, init[key as keyof RequestInit]]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

/** Preserves the type of `headers`, because a custom `fetch` may support only the type that it is given. */
function copyHeaders(headers: HeadersInit): HeadersInit {
  if (!(Symbol.iterator in headers)) return { ...headers };
  const entries = Array.from(headers as Iterable<string[]>, (entry) => [...entry] as [string, string]);
  return 'has' in headers ? new (headers.constructor as typeof Headers)(entries) : entries;
}

function isFormData(body: unknown): body is FormData {
  return Object.prototype.toString.call(body) === '[object FormData]';
}

function copyFormData(formData: FormData, formDataClass: typeof FormData): FormData {
  const copy = new formDataClass();
  for (const [name, value] of formData) copy.append(name, value);
  return copy;
}

/** Copies a mutable `body`, preserving its type. Strings, blobs and streams are returned unchanged. */
function copyBody(body: BodyInit): BodyInit {
  if (body instanceof URLSearchParams) return new URLSearchParams(body);
  if (isFormData(body)) return copyFormData(body, body.constructor as typeof FormData);
  // `Buffer.prototype.slice` does not copy, and `structuredClone` does not preserve the `Buffer` class.
  if (body instanceof Uint8Array) return Uint8Array.prototype.slice.call(body);
  return body instanceof ArrayBuffer || ArrayBuffer.isView(body) ? structuredClone(body) : body;
}

/** Returns two bodies with the content of `body`. The first has its type; the second suits a global `Request`. */
function teeBody(body: BodyInit): [BodyInit, BodyInit] {
  if (body instanceof ReadableStream) return body.tee();
  if (isFormData(body)) return [body, copyFormData(body, FormData)];
  if (typeof body !== 'object' || !(Symbol.asyncIterator in body)) return [body, body];
  const [sentStream, copiedStream] = (new Response(body).body as ReadableStream).tee();
  if (!('pipe' in body)) return [sentStream, copiedStream];
  const { Readable } = process.getBuiltinModule('node:stream');
  return [Readable.from(sentStream) as unknown as BodyInit, copiedStream];
}

/**
 * The arguments of one `fetch` call, copied at the time of the call. `fetch` reads its arguments synchronously,
 * so a caller may modify the URL, headers or body while the call waits for admission.
 */
export class FetchCall {
  /** The resolved URL, or null if it is not valid. */
  readonly url: URL | null;
  readonly signal: AbortSignal | undefined;
  private input: RequestInfo | URL;
  private init: RequestInit | undefined;
  /** The serialized headers of a `Request` input, which is passed on uncopied to preserve its class and fields. */
  private readonly requestHeadersJson: string | undefined;

  /** With `isBuiltIn`, throws the `TypeError` that `fetch` would reject with, before any unit is reserved. */
  constructor(input: RequestInfo | URL, init: RequestInit | undefined, isBuiltIn: boolean) {
    this.url = resolveUrl(input);
    this.input = input instanceof URL ? new URL(input) : input;
    this.init = init && copyInit(init);
    const { signal = isRequest(input) ? input.signal : undefined, headers, body } = this.init ?? {};
    this.signal = signal ?? undefined;
    if (isBuiltIn) {
      // In Node, a Request keeps a listener on its signal until it is garbage-collected, and stops
      // propagating aborts after that. So `signal` is passed in `init` only.
      this.input = new Request(input, this.extendInit({ signal: null }));
      const { referrer, referrerPolicy } = this.input;
      this.init = { ...this.init, headers: undefined, body: undefined, referrer, referrerPolicy, signal };
      return;
    }
    if (headers) this.init = { ...this.init, headers: copyHeaders(headers) };
    else if (isRequest(input)) this.requestHeadersJson = JSON.stringify([...input.headers]);
    if (body) this.init = { ...this.init, body: copyBody(body) };
  }

  /** Returns the arguments for the underlying `fetch`. `signal`, if given, replaces the caller's. */
  getArguments(signal?: AbortSignal): [RequestInfo | URL, RequestInit | undefined] {
    const { input, url, requestHeadersJson } = this;
    if (requestHeadersJson && requestHeadersJson !== JSON.stringify([...(input as Request).headers]))
      this.init = this.extendInit({ headers: JSON.parse(requestHeadersJson) });
    // `history.pushState` may have changed the base of a relative URL since the call.
    const hasBaseChanged = typeof input === 'string' && url && url.href !== resolveUrl(input)?.href;
    return [hasBaseChanged ? url.href : input, signal ? this.extendInit({ signal }) : this.init];
  }

  /** Returns a `Request` whose body can be read without consuming the body that is sent. */
  copyRequest(): Request {
    const { input, init } = this;
    const request = isRequest(input) ? input : undefined;
    const { method = request?.method ?? 'GET', headers = request?.headers } = init ?? {};
    if (request && !init?.body) {
      const clone = request.clone();
      if (method === request.method && headers === request.headers) return clone;
      return new (clone.constructor as typeof Request)(clone, { method, headers });
    }
    // A custom `fetch` may accept URL credentials and a GET body, which the `Request` constructor rejects.
    const url = Object.assign(new URL(this.url ?? String(input)), { username: '', password: '' });
    let body: BodyInit | undefined;
    if (init?.body && !/^(GET|HEAD)$/i.test(method)) [init.body, body] = teeBody(init.body);
    return new Request(url, { method, headers, body, duplex: 'half' } as RequestInit);
  }

  /** A non-empty `init` resets the referrer of a `Request` input, so it is restored if the caller's was empty. */
  private extendInit(overrides: RequestInit): RequestInit {
    const { input, init = {} } = this;
    if (!isRequest(input) || INIT_KEYS.some((key) => key in Object(init))) return { ...init, ...overrides };
    return { ...init, referrer: input.referrer, referrerPolicy: input.referrerPolicy, ...overrides };
  }
}
