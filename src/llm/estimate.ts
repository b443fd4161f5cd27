import { createArgumentError } from '../base/check.ts';
import { findCount, type JsonObject, parseJson, toObject } from '../base/json.ts';
import { estimateJsonTokens, estimatePromptTokens } from './prompt-tokens.ts';

/** The assumed output of a request that sets no maximum. */
const DEFAULT_OUTPUT_TOKENS = 1024;

const PROMPT_KEYS = [
  ...['messages', 'prompt', 'input', 'instructions', 'system'],
  ...['contents', 'content', 'systemInstruction', 'system_instruction'],
];
/** Members that hold JSON schemas, which the model reads with their keys. */
const SCHEMA_KEYS = ['tools', 'functions', 'response_format', 'text', 'output_config'];

/** `fetch` gives a string body the type `text/plain`, and a buffer no type. */
const JSON_CONTENT_TYPE = /json|^text\/plain|^$/i;
const TOKEN_COUNT_PATH = /(count_tokens|countTokens|input_tokens)\/?$/;
const EMBEDDING_PATH = /(embeddings|embedContents?)\/?$/i;
const RESPONSES_PATH = /responses\/?$/;

interface ModelRequest {
  path: string;
  body: JsonObject;
}

/** The body is empty for a request that uses no tokens. An upload is not read. */
async function readModelRequest(request: Request): Promise<ModelRequest> {
  if (typeof request?.url !== 'string') throw createArgumentError('request', 'a Request', request);
  const path = new URL(request.url).pathname;
  const usesTokens =
    JSON_CONTENT_TYPE.test(request.headers.get('content-type') ?? '') && !TOKEN_COUNT_PATH.test(path);
  return { path, body: usesTokens ? toObject(parseJson(await request.text())) : {} };
}

function getGenerationConfig(body: JsonObject): JsonObject {
  return toObject(body.generationConfig ?? body.generation_config);
}

function countInputTokens({ path, body }: ModelRequest): number {
  const config = getGenerationConfig(body);
  const prompts = PROMPT_KEYS.map((key) => body[key]);
  // Elsewhere, `requests` is an asynchronous batch, which has its own limits.
  if (EMBEDDING_PATH.test(path)) prompts.push(body.requests);
  const schemas = [...SCHEMA_KEYS.map((key) => body[key]), config.responseSchema, config.responseJsonSchema];
  return Math.ceil(
    schemas.reduce((sum: number, schema) => sum + estimateJsonTokens(schema), estimatePromptTokens(prompts)),
  );
}

function countOutputTokens({ path, body }: ModelRequest): number {
  const config = getGenerationConfig(body);
  const isGeneration =
    body.messages ?? body.contents ?? body.prompt ?? (RESPONSES_PATH.test(path) && body.model);
  const maxTokens = findCount(
    ...[body.max_completion_tokens, body.max_tokens, body.max_output_tokens],
    ...[config.maxOutputTokens, config.max_output_tokens],
  );
  const choiceCount = findCount(body.best_of, body.n, config.candidateCount, config.candidate_count) || 1;
  return (maxTokens ?? (isGeneration ? DEFAULT_OUTPUT_TOKENS : 0)) * choiceCount;
}

/** A cost is a positive safe integer. */
function clampCost(tokenCount: number): number {
  return Math.min(Math.max(1, tokenCount), Number.MAX_SAFE_INTEGER);
}

/** Estimates the input plus the maximum output of an OpenAI, Anthropic or Gemini request. Any other request costs 1. */
export async function estimateTokens(request: Request): Promise<number> {
  const modelRequest = await readModelRequest(request);
  return clampCost(countInputTokens(modelRequest) + countOutputTokens(modelRequest));
}

/** The input part of `estimateTokens`, for a provider that limits input tokens separately. */
export async function estimateInputTokens(request: Request): Promise<number> {
  return clampCost(countInputTokens(await readModelRequest(request)));
}

/** The output part of `estimateTokens`, for a provider that limits output tokens separately. */
export async function estimateOutputTokens(request: Request): Promise<number> {
  return clampCost(countOutputTokens(await readModelRequest(request)));
}
