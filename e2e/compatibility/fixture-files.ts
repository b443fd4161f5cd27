import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Page } from '@playwright/test';
import { createTempDirectory } from '../support/processes.ts';

/** A `Uint8Array` is dumped as `base64`, and any other value as `value`. */
interface RecordDump {
  key: IDBValidKey;
  value?: unknown;
  base64?: string;
}

interface DatabaseDump {
  name: string;
  version: number;
  stores: Record<string, RecordDump[]>;
}

export function resolveFixturePath(relativePath: string): string {
  return join(import.meta.dirname, 'fixtures/0.1.0', relativePath);
}

/** Returns a temporary copy of a fixture directory, so that no test modifies the original. */
export function copyFixtureDirectory(relativePath: string): string {
  const directory = createTempDirectory();
  cpSync(resolveFixturePath(relativePath), directory, { recursive: true });
  return directory;
}

export function readFixtureJson(relativePath: string) {
  return JSON.parse(readFileSync(resolveFixturePath(relativePath), 'utf8'));
}

/** Creates the databases of a dump file in the origin of `page`. */
export async function restoreIndexedDb(page: Page, relativePath: string): Promise<void> {
  await page.evaluate(async (databases: DatabaseDump[]) => {
    for (const { name, version, stores } of databases) {
      const request = indexedDB.open(name, version);
      request.onupgradeneeded = () => {
        for (const [storeName, records] of Object.entries(stores)) {
          const store = request.result.createObjectStore(storeName);
          for (const { key, value, base64 } of records) {
            store.put(base64 === undefined ? value : Uint8Array.fromBase64(base64), key);
          }
        }
      };
      await new Promise((resolve, reject) => {
        request.onsuccess = resolve;
        request.onerror = () => reject(request.error);
      });
      request.result.close();
    }
  }, readFixtureJson(relativePath));
}
