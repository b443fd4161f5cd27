import { test } from 'vitest';
import { createMemoryStorage } from './memory.ts';
import { storageContract } from './testing/contract.ts';

test.each(Object.entries(storageContract))('memory storage %s', async (_, runCase) => {
  const storageByRoom = { r: createMemoryStorage(), R: createMemoryStorage() };
  await runCase(async (roomId) => storageByRoom[roomId]);
});
