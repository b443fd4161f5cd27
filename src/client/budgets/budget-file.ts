import { visit as visitJson } from 'jsonc-parser';
import { checkName, checkObject, checkOptions, createArgumentError } from '../../base/check.ts';
import { HeddleError } from '../../base/errors.ts';
import { checkBudgetSpec } from '../../protocol/budget-spec.ts';
import type { BudgetSpec } from '../../protocol/budget-types.ts';

/** Version 1 has only `VERSION_1_FIELDS`, and lanes without limits. */
const FORMAT_VERSIONS: unknown[] = [1, 2];
const VERSION_1_FIELDS = ['units', 'renewAfterMs', 'lanes'];
const FILE_BYTES_MAX = 16 * 1024 * 1024;
/** Deeper than any valid file. It bounds the recursion of `visitJson`. */
const NESTING_DEPTH_MAX = 100;

function createFileError(description: string, options?: ErrorOptions): HeddleError {
  return new HeddleError('invalid-argument', `The budget file ${description}.`, options);
}

/** Throws if an object in `jsonText` has a duplicate key. `JSON.parse` would keep only its last value. */
function checkUniqueKeys(jsonText: string): void {
  const keySetStack: Set<string>[] = [];
  const pushKeySet = (): void => {
    if (keySetStack.push(new Set()) > NESTING_DEPTH_MAX)
      throw createFileError(`is nested more than ${NESTING_DEPTH_MAX} levels deep`);
  };
  const popKeySet = (): void => void keySetStack.pop();
  visitJson(jsonText, {
    onObjectBegin: pushKeySet,
    onObjectEnd: popKeySet,
    onArrayBegin: pushKeySet,
    onArrayEnd: popKeySet,
    onObjectProperty(key, _offset, _length, lineIndex, _columnIndex, getPath) {
      const siblingKeys = keySetStack.at(-1) as Set<string>;
      if (siblingKeys.has(key)) {
        const parent = keySetStack.length > 1 ? ` in ${JSON.stringify(getPath().join('.'))}` : '';
        throw createFileError(
          `has a duplicate key ${JSON.stringify(key)}${parent} at line ${lineIndex + 1}; remove or rename one`,
        );
      }
      siblingKeys.add(key);
    },
  });
}

function parseJsonBytes(bytes: Uint8Array | ArrayBuffer): unknown {
  if (typeof bytes?.byteLength !== 'number')
    throw createArgumentError('bytes', 'a Uint8Array or an ArrayBuffer', bytes);
  if (bytes.byteLength > FILE_BYTES_MAX) {
    throw new HeddleError(
      'limit-exceeded',
      `The budget file has ${bytes.byteLength} bytes, which is larger than ${FILE_BYTES_MAX / 2 ** 20} MiB.`,
    );
  }
  let jsonText: string;
  let parsedValue: unknown;
  try {
    jsonText = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
    parsedValue = JSON.parse(jsonText);
  } catch (cause) {
    const description =
      cause instanceof SyntaxError
        ? `is not valid JSON: ${cause.message.replace(/\s+/g, ' ')}`
        : 'is not UTF-8 text; save it as UTF-8';
    throw createFileError(description, { cause });
  }
  checkUniqueKeys(jsonText);
  return parsedValue;
}

function checkBudgets(budgets: unknown): Record<string, BudgetSpec> {
  checkObject('"budgets"', budgets);
  const specByName = new Map<string, BudgetSpec>();
  for (const [key, entry] of Object.entries(budgets)) {
    // Editors save accents in NFC or NFD, and both forms must identify one budget.
    const name = checkName('A name in "budgets"', key).normalize();
    if (specByName.has(name)) {
      throw new HeddleError(
        'invalid-argument',
        `"budgets" has a duplicate key "${name}" after Unicode normalization; rename one.`,
      );
    }
    // JSON has no Infinity, and `JSON.stringify` writes it as null.
    const spec = entry?.leaseMs === null ? { ...entry, leaseMs: Number.POSITIVE_INFINITY } : entry;
    try {
      if (typeof spec?.leaseMs === 'string')
        throw createArgumentError('leaseMs', 'a number, or null for a lease that never ends', spec.leaseMs);
      checkBudgetSpec(spec);
    } catch (error) {
      throw error instanceof HeddleError
        ? new HeddleError(error.code, `Budget "${name}": ${error.message}`)
        : error;
    }
    specByName.set(name, spec);
  }
  return Object.fromEntries(specByName);
}

/** Parses `bytes` as `{ "version": 2, "budgets": { name: spec } }`. `version` is optional. */
export function parseBudgetFile(bytes: Uint8Array | ArrayBuffer): Record<string, BudgetSpec> {
  const rootObject = parseJsonBytes(bytes);
  checkObject('The budget file', rootObject);
  const { version = 1, budgets } = rootObject as { version?: unknown; budgets?: unknown };
  // `version` is checked before the keys, because a later format version may have other keys.
  if (!FORMAT_VERSIONS.includes(version))
    throw createArgumentError(
      '"version"',
      `the number ${FORMAT_VERSIONS.join(' or ')}, the versions that this release reads`,
      version,
    );
  checkOptions('The budget file', rootObject, ['version', 'budgets']);
  return checkBudgets(budgets);
}

function isVersion1Spec(spec: BudgetSpec): boolean {
  const hasLaneLimits = checkBudgetSpec(spec).lanes.some(({ reserved, max }) => reserved ?? max);
  return (
    !hasLaneLimits &&
    Object.entries(spec).every(([field, value]) => value === undefined || VERSION_1_FIELDS.includes(field))
  );
}

/** Writes the lowest `version` that can express `budgets`, so that an earlier release reads the file if it can. */
export function formatBudgetFile(budgets: Record<string, BudgetSpec>): string {
  const checkedBudgets = checkBudgets(budgets);
  const version = Object.values(checkedBudgets).every(isVersion1Spec) ? 1 : 2;
  return `${JSON.stringify({ version, budgets: checkedBudgets }, null, 2)}\n`;
}
