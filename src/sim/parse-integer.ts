import { InvalidArgumentError } from 'commander';

/** Parses a command-line argument. */
export function parseInteger(text: string): number {
  if (!/^\d{1,9}$/.test(text))
    throw new InvalidArgumentError('Expected a non-negative integer of at most 9 digits.');
  return Number(text);
}
