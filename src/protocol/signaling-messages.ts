import { createDecoder, readTailAsUint8Array, readVarString } from 'lib0/decoding';
import { encode, writeUint8Array, writeVarString } from 'lib0/encoding';
import * as v from 'valibot';
import { parseJson as parseJsonText } from '../base/json.ts';
import { NameSchema } from '../base/schema.ts';
import { MemberDescriptorSchema, SIBLINGS_MAX } from './rendezvous.ts';
import { ShardIdSchema } from './shards.ts';

const ArbiterEnvelopeSchema = v.object({ type: v.literal('arbiter'), body: v.unknown() });

const IceServersSchema = v.array(
  v.object({
    urls: v.array(v.string()),
    username: v.optional(v.string()),
    credential: v.optional(v.string()),
  }),
);

/**
 * These `hello` fields and the `refused` message are the same in every wire version, so a mismatch can be
 * reported.
 */
export const HandshakePrefixSchema = v.looseObject({ type: v.literal('hello'), wire: v.number() });

export const HandshakeSchema = v.object({
  ...HandshakePrefixSchema.entries,
  ticket: v.pipe(v.string(), v.length(64)),
  token: v.optional(v.string()),
  card: MemberDescriptorSchema,
  /** Connection sequence number within one boot. Server instances use it to identify the latest connection. */
  serial: v.number(),
  /** The shard of this boot's previous connection, and other members of the same browser or data directory. */
  shardId: v.optional(ShardIdSchema),
  siblingIds: v.optional(v.pipe(v.array(NameSchema), v.maxLength(SIBLINGS_MAX))),
});
export type HandshakeMessage = v.InferOutput<typeof HandshakeSchema>;

export const MemberMessageSchema = v.variant('type', [
  ArbiterEnvelopeSchema,
  v.object({ type: v.literal('ping') }),
]);
export type MemberMessage = v.InferOutput<typeof MemberMessageSchema>;

/** The member's shard, and the other members of that shard. */
const rosterEntries = { shardId: ShardIdSchema, cards: v.array(MemberDescriptorSchema) };

export const ServerMessageSchema = v.variant('type', [
  ArbiterEnvelopeSchema,
  v.object({ type: v.literal('pong') }),
  v.object({
    type: v.literal('welcome'),
    ...rosterEntries,
    iceServers: IceServersSchema,
  }),
  v.object({ type: v.literal('moved'), ...rosterEntries }),
  v.object({ type: v.literal('joined'), card: MemberDescriptorSchema }),
  v.object({ type: v.literal('left'), member: v.string(), isMoved: v.optional(v.boolean()) }),
  v.object({ type: v.literal('ice'), iceServers: IceServersSchema }),
  v.object({
    type: v.literal('refused'),
    code: v.fallback(
      v.picklist([
        'unauthorized',
        'wire-version',
        'room-full',
        'identity-copied',
        'limit-exceeded',
        'refused',
      ]),
      'refused',
    ),
    message: v.string(),
  }),
]);
export type ServerMessage = v.InferOutput<typeof ServerMessageSchema>;

/** Returns undefined if `text` is not valid JSON or does not match `schema`. */
export function parseJson<Schema extends v.GenericSchema>(
  schema: Schema,
  text: string,
): v.InferOutput<Schema> | undefined {
  const value = parseJsonText(text);
  const result = v.safeParse(schema, value);
  return result.success ? result.output : undefined;
}

/** `address` identifies the receiver in a message to the server, and the sender in a message from the server. */
export function encodeEnvelope(address: string, encryptedPacket: Uint8Array): Uint8Array {
  return encode((encoder) => {
    writeVarString(encoder, address);
    writeUint8Array(encoder, encryptedPacket);
  });
}

export function decodeEnvelope(
  bytes: Uint8Array,
): { address: string; encryptedPacket: Uint8Array } | undefined {
  try {
    const decoder = createDecoder(bytes);
    return { address: readVarString(decoder), encryptedPacket: readTailAsUint8Array(decoder) };
  } catch {
    return undefined;
  }
}
