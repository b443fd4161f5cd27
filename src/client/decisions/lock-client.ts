import { AbortRegistry } from '../../base/abort-registry.ts';
import { checkFunction, checkInteger, checkNumber, checkOptions, checkSignal } from '../../base/check.ts';
import { createAbortError, type Fault, HeddleError } from '../../base/errors.ts';
import { normalizeKey } from '../../protocol/check-key.ts';
import type { LockContext, LockOptions } from '../../protocol/decision-types.ts';
import { HOLD_MS_MAX } from '../../protocol/limits.ts';
import type { ClaimRegistry } from './claim-registry.ts';
import { type LockCall, LockHandle, type LockHost } from './lock-handle.ts';
import type { ValueCipher } from './lock-value.ts';

/** Further calls for the same lock are queued locally, and each is submitted when an earlier petition ends. */
const PETITIONS_PER_LOCK_MAX = 16;
const QUEUED_CALLS_MAX = 100_000;

interface LocalLockQueue {
  petitionCount: number;
  queuedHandles: Set<LockHandle>;
  /** Live iterator over `queuedHandles`, never exhausted. A new iterator would rescan every deleted entry. */
  headIterator: Iterator<LockHandle>;
}

/** Validates and queues the `lock()` calls of one client. */
export class LockClient implements LockHost {
  readonly pushResolversById = new Map<number, (fault: Fault | null) => void>();
  private readonly queuesByName = new Map<string, LocalLockQueue>();
  private readonly abortRegistry = new AbortRegistry();
  readonly registry: ClaimRegistry;
  readonly cipher: ValueCipher | undefined;

  constructor(registry: ClaimRegistry, cipher: ValueCipher | undefined) {
    this.registry = registry;
    this.cipher = cipher;
  }

  runWithLock<T>(
    rawName: string,
    routine: (context: LockContext) => T | Promise<T>,
    options: LockOptions,
    isTry: boolean,
  ): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      const name = normalizeKey('name', rawName);
      checkFunction('routine', routine);
      checkOptions('options', options, ['signal', 'maxHoldMs', 'maxWaitMs']);
      const { signal, maxWaitMs = Number.POSITIVE_INFINITY } = options;
      checkNumber('maxWaitMs', maxWaitMs, 0, Number.POSITIVE_INFINITY);
      checkSignal('signal', signal);
      const maxHoldMs = checkInteger('maxHoldMs', options.maxHoldMs ?? HOLD_MS_MAX, 1, HOLD_MS_MAX);
      if (signal?.aborted) throw createAbortError(signal);
      if (isTry && this.queuesByName.has(name)) return resolve(null as T);
      const handle = new LockHandle(this, {
        name,
        maxHoldMs,
        isTry,
        signal,
        routine,
        resolve,
        reject,
      } as LockCall);
      this.enqueueCall(name, handle);
      if (Number.isFinite(maxWaitMs)) handle.startTimeout(maxWaitMs);
      if (signal) this.abortRegistry.registerItem(signal, handle);
    });
  }

  /** Rejects the calls that are queued locally and have no petition yet. */
  rejectQueuedCalls(error: HeddleError): void {
    for (const { queuedHandles } of this.queuesByName.values()) {
      for (const handle of queuedHandles) handle.rejectIfWaiting(error);
    }
  }

  handleCallEnded(handle: LockHandle): void {
    const { name, signal } = handle.call;
    if (signal) this.abortRegistry.unregisterItem(signal, handle);
    const queue = this.queuesByName.get(name) as LocalLockQueue;
    if (queue.queuedHandles.delete(handle)) return;
    if (queue.queuedHandles.size > 0) {
      const nextHandle: LockHandle = queue.headIterator.next().value;
      queue.queuedHandles.delete(nextHandle);
      this.registry.addHandle(nextHandle);
    } else if (--queue.petitionCount === 0) this.queuesByName.delete(name);
  }

  private enqueueCall(name: string, handle: LockHandle): void {
    const { registry } = this;
    const queue = this.queuesByName.get(name);
    if (!queue) {
      registry.addHandle(handle);
      const queuedHandles = new Set<LockHandle>();
      this.queuesByName.set(name, { petitionCount: 1, queuedHandles, headIterator: queuedHandles.values() });
    } else if (
      queue.petitionCount < PETITIONS_PER_LOCK_MAX &&
      queue.queuedHandles.size === 0 &&
      !registry.isFull
    ) {
      registry.addHandle(handle);
      queue.petitionCount++;
    } else if (queue.queuedHandles.size < QUEUED_CALLS_MAX) queue.queuedHandles.add(handle);
    else {
      const message = `${QUEUED_CALLS_MAX} calls are queued for lock "${name}"; reduce the number of concurrent calls.`;
      throw new HeddleError('queue-full', message);
    }
  }
}
