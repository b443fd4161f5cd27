import { describe, expect, test } from 'vitest';
import { formatBudgetFile, parseBudgetFile } from './budget-file.ts';

const budgets = {
  café: { units: 100, renewAfterMs: 60_000, lanes: { équipe: { weight: 3, lanes: { chat: 3 } }, hobby: 1 } },
  uploads: { units: 4, renewAfterMs: 0 },
};
const formattedText = formatBudgetFile(budgets);
const parseText = (text) => parseBudgetFile(new TextEncoder().encode(text));

describe('formatBudgetFile', () => {
  test('writes version 1 if no budget has leaseMs', () => {
    expect(JSON.parse(formattedText).version).toBe(1);
  });

  test.each([
    [5000, 5000],
    [Number.POSITIVE_INFINITY, null],
  ])('writes leaseMs %d as %j in version 2, and parseBudgetFile restores it', (leaseMs, expectedValue) => {
    const text = formatBudgetFile({ api: { units: 1, leaseMs } });
    expect(JSON.parse(text)).toEqual({ version: 2, budgets: { api: { units: 1, leaseMs: expectedValue } } });
    expect(parseText(text)).toEqual({ api: { units: 1, leaseMs } });
  });
});

describe('parseBudgetFile', () => {
  test.each([
    ['from formatBudgetFile', formattedText],
    ['with a BOM and CRLF', `\uFEFF${formattedText.replaceAll('\n', '\r\n')}`],
    ['with no version', JSON.stringify({ budgets })],
    ['with a decomposed accent in a name', formattedText.replace('café', 'cafe\u0301')],
  ])('parses a file %s', (_, text) => {
    expect(parseText(text)).toEqual(budgets);
  });

  test('accepts leaseMs in a file of version 1', () => {
    expect(parseText('{"version":1,"budgets":{"api":{"units":1,"leaseMs":null}}}')).toEqual({
      api: { units: 1, leaseMs: Number.POSITIVE_INFINITY },
    });
  });

  test('accepts __proto__ as a budget name', () => {
    expect(Object.keys(parseText('{"budgets":{"__proto__":{"units":1}}}'))).toEqual(['__proto__']);
  });

  test.each([
    ['', /not valid JSON/],
    ['{"budgets": {\n},\n}', /^[^\n]*not valid JSON[^\n]*$/],
    ['[]', /must be an object/],
    ['{}', /"budgets" must be an object/],
    ['{"version":3,"quotas":{}}', /"version" must be the number 1 or 2/],
    ['{"budgets":{"api":{"units":1,"leaseMs":"Infinity"}}}', /Budget "api".*leaseMs.*null.*"Infinity"/],
    ['{"budgets":{"api":{"units":1,"leaseMs":60}}}', /Budget "api".*leaseMs.*60/],
    ['{"budgets":{"api":null}}', /Budget "api".*object/],
    ['{"budget":{}}', /no option "budget"/],
    ['{"budgets":{"api":{"units":"100"}}}', /Budget "api".*units/],
    ['{"budgets":{"api":{"units":1,"renewAfter":5}}}', /Budget "api".*"renewAfter"/],
    ['{"budgets":{"é":{"units":1},"e\u0301":{"units":2}}}', /duplicate key "é"/],
    ['{"budgets":{\n"api":{"units":1},\n"api":{"units":2}}}', /duplicate key "api" in "budgets".*line 3/],
    ['{"budgets":{"api":{"units":1},"\\u0061pi":{"units":1}}}', /duplicate key "api"/],
    ['{"budgets":{"api":{"units":1,"units":2}}}', /duplicate key "units" in "budgets.api"/],
    [
      '{"budgets":{"a":{"units":1,"lanes":{"chat":3,"chat":9}}}}',
      /duplicate key "chat" in "budgets.a.lanes"/,
    ],
    ['{"budgets":{},"budgets":{}}', /duplicate key "budgets"/],
  ])('rejects %j with a message that names the cause', (text, expectedMessage) => {
    expect(() => parseText(text)).toThrow(expect.objectContaining({ name: 'HeddleError' }));
    expect(() => parseText(text)).toThrow(expectedMessage);
  });

  test('rejects deeply nested JSON without a stack overflow', () => {
    expect(() => parseText(`{"budgets":${'['.repeat(100_000)}${']'.repeat(100_000)}}`)).toThrow(
      expect.objectContaining({ name: 'HeddleError' }),
    );
  });

  test('rejects an encoding other than UTF-8', () => {
    expect(() => parseBudgetFile(Buffer.from(formattedText, 'latin1'))).toThrow(/save it as UTF-8/);
    expect(() => parseBudgetFile(Buffer.from(`\uFEFF${formattedText}`, 'utf16le'))).toThrow(
      /save it as UTF-8/,
    );
  });
});
