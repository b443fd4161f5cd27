import { join } from 'node:path';
import { build, preview } from 'vite';
import { createTempDirectory } from '../support/processes.ts';
import { createInParallel, expect, test, waitUntil } from '../support/test.ts';

test('examples/api-quota receives 429 responses only when each tab limits its own rate', async ({
  context,
}) => {
  const root = join(import.meta.dirname, '../../examples/api-quota');
  const config = {
    root,
    logLevel: 'error',
    build: { outDir: createTempDirectory() },
    preview: { port: 0 },
  } as const;
  await build(config);
  const server = await preview(config);
  try {
    const [url] = server.resolvedUrls.local;
    const [firstPage, secondPage] = await createInParallel(2, async () => {
      const page = await context.newPage();
      await page.goto(url);
      return page;
    });
    const createCounterReader = (selector) => async () =>
      Number(await firstPage.locator(selector).textContent());
    await waitUntil(createCounterReader('#tabs')).toBe(2);
    await waitUntil(createCounterReader('#accepted')).toBeGreaterThanOrEqual(18);
    await secondPage.getByRole('button', { name: 'Make an interactive call' }).click();
    await expect(secondPage.getByRole('status')).toContainText('Completed');
    const history = await (await fetch(`${url}api/history`)).json();
    expect(history.filter(({ rejected }) => rejected > 0)).toEqual([]);

    await secondPage.getByLabel('Each tab limits its own rate').check();
    await expect(firstPage.getByLabel('Each tab limits its own rate')).toBeChecked();
    await waitUntil(createCounterReader('#rejected')).toBeGreaterThan(0);
    await expect(firstPage.getByRole('alert')).toBeEmpty();
  } finally {
    await server.close();
  }
});
