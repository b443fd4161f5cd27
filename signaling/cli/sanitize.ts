/**
 * Replaces control characters with U+FFFD, so that a name from another member cannot inject terminal escapes.
 */
export function replaceControlCharacters(text: string): string {
  return text.replace(/\p{Cc}/gu, '\uFFFD');
}
