export { estimateInputTokens, estimateOutputTokens, estimateTokens } from './estimate.ts';
export { readInputTokenUsage, readOutputTokenUsage, readTokenUsage } from './usage.ts';
