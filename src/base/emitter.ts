export type Unsubscribe = () => void;

const logListenerError = (error: unknown): void => console.error('A Heddle listener threw:', error);

/** An event emitter. An exception from a listener goes to `onError`, and the remaining listeners still run. */
export class Emitter<Args extends unknown[] = []> {
  private listeners: ((...args: Args) => void)[] = [];
  private readonly onError: (error: unknown) => void;

  constructor(onError = logListenerError) {
    this.onError = onError;
  }

  get listenerCount(): number {
    return this.listeners.length;
  }

  readonly on = (listener: (...args: Args) => void): Unsubscribe => {
    const callListener = (...args: Args): void => listener(...args);
    this.listeners = [...this.listeners, callListener];
    return () => {
      this.listeners = this.listeners.filter((candidate) => candidate !== callListener);
    };
  };

  emit(...args: Args): void {
    for (const listener of this.listeners) {
      try {
        listener(...args);
      } catch (error) {
        this.onError(error);
      }
    }
  }

  clear(): void {
    this.listeners = [];
  }
}
