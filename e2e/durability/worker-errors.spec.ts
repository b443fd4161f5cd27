import { expect, test } from '../support/test.ts';

test('an uncaught exception or rejection in the worker is a fault that rejects waiting calls', async ({
  openTab,
}) => {
  const errorInjectors = {
    exception: () => void setTimeout(() => JSON.parse('injected')),
    rejection: () => void Promise.reject(new Error('injected')),
  };
  for (const [name, injectError] of Object.entries(errorInjectors)) {
    const tab = await openTab();
    await tab.openBudget(name, { units: 1, renewAfterMs: 0 });
    await tab.evaluate(async (budgetName) => {
      await budgets[budgetName].reserve('default');
      globalThis.errorCode = budgets[budgetName]
        .reserve('default', 1, { maxWaitMs: 5000 })
        .catch(({ code }) => code);
    }, name);
    await tab.page.workers()[0].evaluate(injectError);
    expect(await tab.evaluate(() => errorCode)).toBe('internal-error');
    expect(await tab.evaluate(() => cluster.snapshot().fault)).toEqual({
      code: 'internal-error',
      message: expect.stringContaining('injected'),
    });
  }
});
