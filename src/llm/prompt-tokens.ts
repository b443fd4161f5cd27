import { type JsonObject, toObject } from '../base/json.ts';

const TOKENS_PER_CHARACTER = 0.25;
/** For each UTF-8 byte after a character's first. A CJK character then costs about 1 token, a Cyrillic one 0.65. */
const TOKENS_PER_EXTRA_BYTE = 0.4;
/** The delimiters and the role of one message. */
const MESSAGE_TOKENS = 4;
/** Providers scale an image down to about this cost. It is also the minimum for any other attachment. */
const ATTACHMENT_TOKENS = 1600;
const LOW_DETAIL_IMAGE_TOKENS = 85;
const BASE64_LENGTH_PER_DOCUMENT_TOKEN = 50;
const BASE64_LENGTH_PER_AUDIO_TOKEN = 500;

/** Members of a message whose values are not tokenized as text. */
const METADATA_KEYS = new Set([
  ...['role', 'type', 'id', 'cache_control'],
  ...['signature', 'thoughtSignature', 'thought_signature', 'encrypted_content'],
]);
/** Members that hold arbitrary JSON, which the model reads with its keys. */
const TOOL_DATA_KEYS = new Set(['input', 'args', 'response']);

const textEncoder = new TextEncoder();

function estimateTextTokens(text: string): number {
  const extraByteCount = /[^\0-\x7f]/.test(text) ? textEncoder.encode(text).length - text.length : 0;
  return text.length * TOKENS_PER_CHARACTER + extraByteCount * TOKENS_PER_EXTRA_BYTE;
}

export function estimateJsonTokens(value: unknown): number {
  return value === undefined || value === null ? 0 : estimateTextTokens(JSON.stringify(value));
}

function estimateFileTokens(mediaType: unknown, base64Data: unknown): number {
  if (typeof base64Data !== 'string' || /^image/.test(`${mediaType}`)) return ATTACHMENT_TOKENS;
  const lengthPerToken = /^(audio|video)/.test(`${mediaType}`)
    ? BASE64_LENGTH_PER_AUDIO_TOKEN
    : BASE64_LENGTH_PER_DOCUMENT_TOKEN;
  return Math.max(ATTACHMENT_TOKENS, base64Data.length / lengthPerToken);
}

/** Returns undefined unless `part` is an image, audio, video or file part of a message. */
function estimateAttachmentTokens(part: JsonObject): number | undefined {
  switch (part.type) {
    case 'image':
    case 'image_url':
    case 'input_image':
    case 'computer_screenshot':
    case 'image_generation_call':
      return (part.detail ?? toObject(part.image_url).detail) === 'low'
        ? LOW_DETAIL_IMAGE_TOKENS
        : ATTACHMENT_TOKENS;
    case 'input_audio':
      return estimateFileTokens('audio', toObject(part.input_audio).data);
    case 'file':
    case 'input_file':
      return estimateFileTokens('application', part.file_data ?? toObject(part.file).file_data);
    case 'document': {
      const { type, media_type, data } = toObject(part.source);
      return type === 'text' || type === 'content' ? undefined : estimateFileTokens(media_type, data);
    }
  }
  const geminiFile = part.inlineData ?? part.inline_data ?? part.fileData ?? part.file_data;
  if (!geminiFile) return undefined;
  const { mimeType, mime_type, data } = toObject(geminiFile);
  return estimateFileTokens(mimeType ?? mime_type, data);
}

/** Estimates the tokens of `prompt`: any nesting of strings, token ids, messages and message parts. */
export function estimatePromptTokens(prompt: unknown): number {
  let tokenCount = 0;
  const pendingValues = [prompt];
  while (pendingValues.length > 0) {
    const value = pendingValues.pop();
    if (typeof value === 'string') tokenCount += estimateTextTokens(value);
    else if (typeof value === 'number') tokenCount++;
    else if (Array.isArray(value)) for (const element of value) pendingValues.push(element);
    else {
      const part = toObject(value);
      const attachmentTokens = estimateAttachmentTokens(part);
      tokenCount += attachmentTokens ?? (part.role ? MESSAGE_TOKENS : 0);
      if (attachmentTokens !== undefined) continue;
      for (const key in part) {
        if (TOOL_DATA_KEYS.has(key)) tokenCount += estimateJsonTokens(part[key]);
        else if (!METADATA_KEYS.has(key)) pendingValues.push(part[key]);
      }
    }
  }
  return tokenCount;
}
