import { InvalidArgumentError, Option } from 'commander';

/** Creates an option with an environment variable fallback: `--turn-secret` reads `HEDDLE_TURN_SECRET`. */
export function createFlag(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.env(`HEDDLE_${option.name().toUpperCase().replaceAll('-', '_')}`);
}

export function createIntegerParser(min: number, max: number, messageSuffix = ''): (text: string) => number {
  return (text) => {
    const value = /^\s*\d+\s*$/.test(text) ? Number(text) : Number.NaN;
    if (value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Expected an integer from ${min} to ${max}${messageSuffix}.`);
  };
}

/** Parses a boolean flag's value, so that `HEDDLE_HTTPS=0` disables the flag instead of enabling it. */
export function parseBoolean(text: string): boolean {
  if (/^(1|true|yes|on)$/i.test(text)) return true;
  if (/^(0|false|no|off|)$/i.test(text)) return false;
  throw new InvalidArgumentError('Expected yes or no.');
}

/**
 * Appends the comma-separated items of `text` to `previousItems`, the result of the flag's earlier
 * occurrences.
 */
export function parseList(text: string, previousItems: string[] = []): string[] {
  return [
    ...previousItems,
    ...text
      .split(',')
      .map((item) => item.trim())
      .filter(Boolean),
  ];
}

export const createDataFlag = (): Option =>
  createFlag('--data <dir>', 'the directory for persistent state').default('.heddle');
export const createTokenFlag = (): Option => createFlag('--token <token>', "the server's access token");
