import * as v from 'valibot';
import type { Fault } from '../base/errors.ts';
import { NameSchema, UintSchema } from '../base/schema.ts';
import type { IceServer } from '../seam/dialer.ts';
import { type RendezvousStatus, WIRE_VERSION } from '../seam/seam.ts';

/** The limit of a room with no server. It is one mesh, whose cost is quadratic in the member count. */
export const MEMBERS_MAX = 64;

/** A joining member names at most this many other identities of its storage. */
export const SIBLINGS_MAX = 32;

/** Maximum size of a message from a member to a server. */
export const MESSAGE_BYTES_MAX = 1024 * 1024;

/** Identifies one running instance of a member in the roster. */
export const MemberDescriptorSchema = v.object({
  member: NameSchema,
  epoch: UintSchema,
  /** A random id generated at each start. It distinguishes a reconnection from a copied identity. */
  boot: v.pipe(v.string(), v.length(10)),
  webrtc: v.boolean(),
});
export type MemberDescriptor = v.InferOutput<typeof MemberDescriptorSchema>;

/** The address includes `boot`, so a restarted member receives no packet addressed to its previous instance. */
export function getMemberAddress({ boot, member }: MemberDescriptor): string {
  return boot + member;
}

/** The member's shard. `movedId` is a peer that has just been assigned to another one. */
export interface RosterShard {
  id: number;
  movedId?: string | undefined;
}

export interface RendezvousEvents {
  onStatus(status: Omit<RendezvousStatus, 'kind'>): void;
  /** Lists the other members of the shard. Called before the status becomes `open`, and after each roster change. */
  onRoster(descriptors: MemberDescriptor[], shard?: RosterShard): void;
  onIceServers(servers: IceServer[]): void;
  onPacket(fromAddress: string, packet: Uint8Array): void;
  onArbiterMessage(message: unknown): void;
  /** A malformed or oversized message was dropped. */
  onDrop(): void;
}

/** Provides member discovery, the packet relay and the transport for arbiter messages. */
export interface Rendezvous {
  relayPacket(toAddress: string, packet: Uint8Array): void;
  sendToArbiter(message: unknown): void;
  close(): Promise<void>;
}

/** A rendezvous with no server that the platform implements. */
export interface CustomRendezvousOptions {
  openRendezvous(descriptor: MemberDescriptor, events: RendezvousEvents): Rendezvous;
}

export function createIdentityCopiedFault(memberId: string): Fault {
  return {
    code: 'identity-copied',
    message: `Member ${memberId} is running in two instances, from a copied browser profile or data directory. Stop one copy and delete its data.`,
  };
}

export function createWireVersionFault(remoteVersion: unknown, remoteName: string): Fault {
  return {
    code: 'wire-version',
    message: `Wire version ${remoteVersion} (${remoteName}) is incompatible with version ${WIRE_VERSION}. Run the same release of Heddle on all members and servers, and reload open tabs.`,
  };
}

/** Returns the fault that rejects `descriptor` from joining `roster`, or undefined if it may join. */
export function findJoinFault(
  descriptor: MemberDescriptor,
  roster: readonly MemberDescriptor[],
  maxMemberCount: number,
): Fault | undefined {
  const existingDescriptor = roster.find(({ member }) => member === descriptor.member);
  if (existingDescriptor) {
    return descriptor.epoch > existingDescriptor.epoch || descriptor.boot === existingDescriptor.boot
      ? undefined
      : createIdentityCopiedFault(descriptor.member);
  }
  if (roster.length < maxMemberCount) return undefined;
  return {
    code: 'room-full',
    message: `This room has reached its limit of ${maxMemberCount} members. Disconnect a member, or use another room.`,
  };
}
