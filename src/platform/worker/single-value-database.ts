import { type IDBPDatabase, type IDBPObjectStore, openDB } from 'idb';
import * as v from 'valibot';
import { createStorageCorruptError, createStorageVersionError } from '../../storage/storage-errors.ts';

const DATABASE_VERSION = 1;
const STORE_NAME = 'value';
const VALUE_KEY = 0;

/**
 * Stores one value in a dedicated IndexedDB database. A browser can freeze a worker between any two statements,
 * and an open transaction then keeps its object store locked, so tabs share no writable object store.
 *
 * The upgrade transaction writes the initial value, so the database exists if and only if the value does. Once
 * `hasExisted` is true, a deleted database is never recreated.
 */
export class SingleValueDatabase<Value> {
  /** Called when the browser closes the connection, or another connection requests a deletion or an upgrade. */
  onConnectionLost: (() => void) | undefined;
  private readonly description: string;
  private database: IDBPDatabase | undefined;
  private hasExisted = false;
  /** Serializes opening and closing the connection, which preserves the order of calls. */
  private operationQueue: Promise<unknown> = Promise.resolve();
  private readonly name: string;
  private readonly schema: v.GenericSchema<Value>;
  private readonly validateOnOpen: (() => Promise<void>) | undefined;

  /** `validateOnOpen` is called after each open, and rejects if the database must not be used. */
  constructor(name: string, schema: v.GenericSchema<Value>, validateOnOpen?: () => Promise<void>) {
    this.name = name;
    this.schema = schema;
    this.validateOnOpen = validateOnOpen;
    this.description = `The IndexedDB database "${name}"`;
  }

  /** If the database does not exist, creates it with `initialValue` if given; otherwise resolves to undefined. */
  async readValue(initialValue?: Value): Promise<Value | undefined> {
    const results = await this.runTransaction('readonly', initialValue, (store) => store.get(VALUE_KEY));
    if (!results) return undefined;
    if (v.is(this.schema, results[0])) return results[0];
    throw createStorageCorruptError(this.description);
  }

  /** Resolves to false if the database has been deleted. */
  async writeValue(value: Value): Promise<boolean> {
    return !!(await this.runTransaction('readwrite', value, (store) => store.put(value, VALUE_KEY)));
  }

  /** Closes the connection after the pending calls. The next call opens a new connection. */
  disconnect(): void {
    this.operationQueue = this.operationQueue.then(() => {
      this.database?.close();
      this.database = undefined;
    });
  }

  private async runTransaction<Mode extends 'readonly' | 'readwrite'>(
    mode: Mode,
    initialValue: Value | undefined,
    createRequest: (store: IDBPObjectStore<unknown, [string], string, Mode>) => Promise<unknown>,
  ): Promise<unknown[] | undefined> {
    const pendingOpen = this.operationQueue.then(
      () => this.database ?? this.openDatabase(this.hasExisted ? undefined : initialValue),
    );
    this.operationQueue = pendingOpen.catch(() => {});
    try {
      const database = await pendingOpen;
      if (!database) return undefined;
      if (!database.objectStoreNames.contains(STORE_NAME)) throw createStorageCorruptError(this.description);
      const transaction = database.transaction(STORE_NAME as string, mode, { durability: 'strict' });
      const result = createRequest(transaction.store);
      transaction.commit();
      return await Promise.all([result, transaction.done]);
    } catch (error) {
      this.disconnect();
      throw (error as Error).name === 'VersionError' ? createStorageVersionError(this.description) : error;
    }
  }

  private async openDatabase(initialValue: Value | undefined): Promise<IDBPDatabase | undefined> {
    let isDatabaseMissing = false;
    let upgradeError: unknown;
    const recordUpgradeError = (error: unknown): void => {
      upgradeError ??= error;
    };
    const handleConnectionLoss = (): void => {
      this.disconnect();
      this.onConnectionLost?.();
    };
    const database = await openDB(this.name, DATABASE_VERSION, {
      upgrade(newDatabase, _oldVersion, _newVersion, transaction) {
        transaction.done.catch(recordUpgradeError);
        isDatabaseMissing = initialValue === undefined;
        if (isDatabaseMissing) transaction.abort();
        else newDatabase.createObjectStore(STORE_NAME).put(initialValue, VALUE_KEY).catch(recordUpgradeError);
      },
      blocking: handleConnectionLoss,
      terminated: handleConnectionLoss,
    }).catch((error) => {
      // The open request reports only `AbortError`; `upgradeError` has the upgrade transaction's cause.
      if (!isDatabaseMissing) throw upgradeError ?? error;
      return undefined;
    });
    this.hasExisted ||= !!database;
    await this.validateOnOpen?.().catch((error) => {
      database?.close();
      throw error;
    });
    this.database = database;
    return database;
  }
}
