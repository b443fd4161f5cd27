import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { marked, type Token } from 'marked';
import { ROOT } from '../../scripts/paths.ts';

export function readMarkdown(path: string): Token[] {
  const tokens: Token[] = [];
  marked.walkTokens(marked.lexer(readFileSync(join(ROOT, path), 'utf8')), (token) => void tokens.push(token));
  return tokens;
}

export function getCodeBlocks(path: string, ...languages: string[]): { lang: string; text: string }[] {
  return readMarkdown(path).flatMap((token) =>
    token.type === 'code' && languages.includes(token.lang) ? { lang: token.lang, text: token.text } : [],
  );
}
