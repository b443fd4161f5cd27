import * as v from 'valibot';
import { decodeValue, encodeValue } from '../base/codec.ts';
import { DurationMsSchema, IdSchema, UintSchema } from '../base/schema.ts';
import { FRAME_BYTES_MAX, WIRE_VERSION } from '../seam/seam.ts';
import { MONITOR_SIGNALS } from './holder-monitor.ts';

export const MESSAGE_FRAME = 0;
export const HEARTBEAT_FRAME = 1;
export const LEAVE_FRAME = 2;
export const MONITOR_FRAME = 3;

const VersionSchema = v.literal(WIRE_VERSION);
const PeerIdsSchema = v.array(IdSchema);

const FRAME_SCHEMAS = [
  /** Channel name, message. */
  v.strictTuple([VersionSchema, v.literal(MESSAGE_FRAME), IdSchema, v.unknown()]),
  /**
   * The sender's epoch, timeoutMs and clock reading; the receiver's last clock reading plus the time since the
   * sender received it; the sender's unreachable peers; its relayed peers; the summary of each channel.
   */
  v.strictTuple([
    VersionSchema,
    v.literal(HEARTBEAT_FRAME),
    UintSchema,
    DurationMsSchema,
    UintSchema,
    v.nullable(UintSchema),
    PeerIdsSchema,
    PeerIdsSchema,
    v.array(v.strictTuple([IdSchema, v.unknown()])),
  ]),
  /** Peer id, and the epoch in which that peer left. */
  v.strictTuple([VersionSchema, v.literal(LEAVE_FRAME), IdSchema, UintSchema]),
  /** A signal of `HolderMonitor`, and the id of the holder. */
  v.strictTuple([VersionSchema, v.literal(MONITOR_FRAME), v.picklist(MONITOR_SIGNALS), IdSchema]),
] as const;

export type Frame = v.InferOutput<(typeof FRAME_SCHEMAS)[number]>;
export type HeartbeatFrame = v.InferOutput<(typeof FRAME_SCHEMAS)[typeof HEARTBEAT_FRAME]>;

/** Invalid input from a peer. The receiver drops and counts the frame; any other exception is a bug. */
export class MalformedFrameError extends Error {}

/** Runs `parse`, which must only read peer input, and converts its exceptions to `MalformedFrameError`. */
export function parseInput<Output>(parse: () => Output): Output {
  try {
    return parse();
  } catch (cause) {
    throw new MalformedFrameError(`Malformed frame: ${cause}`, { cause });
  }
}

export function parseField<Output>(schema: v.GenericSchema<unknown, Output>, field: unknown): Output {
  return parseInput(() => v.parse(schema, field));
}

export function encodeFrame(frame: Frame): Uint8Array {
  return encodeValue(frame);
}

export function decodeFrame(bytes: Uint8Array): Frame {
  return parseInput(() => {
    if (bytes.length > FRAME_BYTES_MAX)
      throw new RangeError(`length ${bytes.length} exceeds FRAME_BYTES_MAX`);
    const frame = decodeValue(bytes) as Frame;
    v.assert(FRAME_SCHEMAS[frame[1]], frame);
    return frame;
  });
}
