import * as decoding from 'lib0/decoding';
import * as encoding from 'lib0/encoding';

/** The largest message size that every WebRTC implementation accepts. */
export const PACKET_BYTES_MAX = 16_384;

/**
 * A frame up to `FRAGMENT_BYTES` is sent as one item. A larger frame is split into fragments of
 * `FRAGMENT_BYTES`.
 */
export const FRAGMENT_BYTES = 16_000;

/** Upper bound on the encoded size of an item's kind and numeric fields. */
export const ITEM_OVERHEAD_BYTES = 32;

export interface Fragment {
  kind: 'fragment';
  frameId: number;
  totalBytes: number;
  offset: number;
  bytes: Uint8Array;
}

/** A packet is a sequence of items, which `docs/wire.md` specifies. */
export type PacketItem =
  | { kind: 'frame'; bytes: Uint8Array }
  | Fragment
  | { kind: 'fragmentAck'; frameId: number; receivedBytes: number }
  | { kind: 'ackRequest' | 'ack'; position: number }
  | { kind: 'signal'; attemptId: number; json: string }
  | { kind: 'ping' | 'pong' | 'stalled' | 'leave' };

/** The fields of each kind, in wire order. A kind's numeric code is its index in this table. */
const FIELDS_BY_KIND = {
  frame: ['bytes'],
  fragment: ['frameId', 'totalBytes', 'offset', 'bytes'],
  fragmentAck: ['frameId', 'receivedBytes'],
  ackRequest: ['position'],
  ack: ['position'],
  signal: ['attemptId', 'json'],
  ping: [],
  pong: [],
  stalled: [],
  leave: [],
} satisfies Record<PacketItem['kind'], string[]>;
const ITEM_KINDS = Object.keys(FIELDS_BY_KIND) as PacketItem['kind'][];

export function encodePacket(items: readonly PacketItem[]): Uint8Array {
  const encoder = encoding.createEncoder();
  for (const item of items) {
    encoding.writeUint8(encoder, ITEM_KINDS.indexOf(item.kind));
    for (const fieldName of FIELDS_BY_KIND[item.kind]) {
      const value = item[fieldName as never] as number | string | Uint8Array;
      if (typeof value === 'number') encoding.writeVarUint(encoder, value);
      else if (typeof value === 'string') encoding.writeVarString(encoder, value);
      else encoding.writeVarUint8Array(encoder, value);
    }
  }
  return encoding.toUint8Array(encoder);
}

/** Returns undefined if any item is malformed, so that no item of an invalid `packet` is applied. */
export function decodePacket(packet: Uint8Array): PacketItem[] | undefined {
  if (packet.length > PACKET_BYTES_MAX) return undefined;
  const decoder = decoding.createDecoder(packet);
  const items: PacketItem[] = [];
  try {
    while (decoder.pos < packet.length) {
      const kind = ITEM_KINDS[decoding.readUint8(decoder)];
      if (!kind) return undefined;
      const item: Record<string, unknown> = { kind };
      for (const fieldName of FIELDS_BY_KIND[kind]) {
        if (fieldName === 'bytes') item[fieldName] = decoding.readVarUint8Array(decoder);
        else if (fieldName === 'json') item[fieldName] = decoding.readVarString(decoder);
        else item[fieldName] = decoding.readVarUint(decoder);
      }
      items.push(item as PacketItem);
    }
  } catch {
    return undefined;
  }
  // lib0 does not throw when it reads past the end of a view, so the final position is checked.
  return decoder.pos === packet.length ? items : undefined;
}
