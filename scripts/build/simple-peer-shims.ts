// Browser replacements for the Node modules that simple-peer requires. Each implements only the members that
// simple-peer uses when it is called as in `src/network/webrtc/simple-peer-dialer.ts`.

type Listener = (...args: unknown[]) => void;

/** The event methods of `stream.Duplex`. The dialer overrides `push` and calls `send`, so nothing is buffered. */
class Duplex {
  // With both flags set, `destroy` does not try to end the stream.
  readonly _readableState = { ended: true };
  readonly _writableState = { finished: true };
  readonly #listenersByEvent = new Map<string, Set<Listener>>();

  on(eventName: string, listener: Listener): this {
    this.#listenersByEvent.set(eventName, new Set(this.#listenersByEvent.get(eventName)).add(listener));
    return this;
  }

  once(eventName: string, listener: Listener): this {
    return this.on(eventName, listener).on(eventName, () => this.removeListener(eventName, listener));
  }

  removeListener(eventName: string, listener: Listener): void {
    this.#listenersByEvent.get(eventName)?.delete(listener);
  }

  emit(eventName: string, ...args: unknown[]): void {
    for (const listener of this.#listenersByEvent.get(eventName) ?? []) listener(...args);
  }
}

/** simple-peer only converts the result to hexadecimal, for channel names and debug ids. */
function generateRandomBytes(byteCount: number): { toString(): string } {
  const bytes = crypto.getRandomValues(new Uint8Array(byteCount));
  return { toString: () => Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join('') };
}

export const shimsByModule = {
  buffer: { Buffer: { from: (arrayBuffer: ArrayBuffer) => new Uint8Array(arrayBuffer) } },
  debug: () => () => {},
  randombytes: generateRandomBytes,
  'readable-stream': { Duplex },
};
