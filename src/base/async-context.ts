/** Undefined in a browser. `getBuiltinModule` is used because a bundler would try to resolve an import. */
const asyncHooks = globalThis.process?.getBuiltinModule?.('node:async_hooks');

/**
 * Returns a function that calls `callback` in the current `AsyncLocalStorage` context, whichever context
 * (a socket's, a timer's, another caller's) invokes it. In a browser, returns `callback` itself.
 */
export function bindAsyncContext<Args extends unknown[], Result>(
  callback: (...args: Args) => Result,
): (...args: Args) => Result {
  if (!asyncHooks) return callback;
  // `AsyncLocalStorage.bind` does the same, but is slower: it defines properties on each bound function.
  const resource = new asyncHooks.AsyncResource('HeddleCallback');
  return (...args) => resource.runInAsyncScope(callback, undefined, ...args);
}
