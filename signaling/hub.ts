import type { Fault } from '../src/base/errors.ts';
import { findJoinFault, getMemberAddress } from '../src/protocol/rendezvous.ts';
import type { Limits } from './options.ts';
import { type LocalMember, Room, type RosterEntry } from './room.ts';

/** The callbacks that an `InstanceBus` invokes. */
export interface BusListener {
  handleRoster(roomId: string, instanceId: string, roster: RosterEntry[]): void;
  handlePacket(roomId: string, fromAddress: string, toAddress: string, ciphertext: Uint8Array): void;
  handleInstanceTimeout(instanceId: string): void;
  /** Returns the members of `roomId` that are connected to this instance. */
  getLocalRoster(roomId: string): RosterEntry[];
}

/**
 * Connects the hubs of several instances. Delivery is at most once; rosters are resynchronized on reconnect.
 */
export interface InstanceBus {
  /** Resolves when the other instances have sent their rosters for `roomId`, or after 1 s. */
  subscribeRoom(roomId: string): Promise<void>;
  unsubscribeRoom(roomId: string): void;
  publishRoster(roomId: string): void;
  forwardPacket(
    instanceId: string,
    roomId: string,
    fromAddress: string,
    toAddress: string,
    ciphertext: Uint8Array,
  ): void;
  close(): Promise<void>;
}

interface RoomEntry {
  room: Room;
  rostersReceived: Promise<void> | undefined;
  pendingJoinCount: number;
}

/**
 * The rendezvous service of one instance. It retains a room only while the room has a local or joining
 * member.
 */
export class Hub implements BusListener {
  bus: InstanceBus | undefined;
  private readonly roomEntries = new Map<string, RoomEntry>();
  private readonly limits: Limits;

  constructor(limits: Limits) {
    this.limits = limits;
  }

  get roomCount(): number {
    return this.roomEntries.size;
  }

  get memberCount(): number {
    return this.roomEntries.values().reduce((sum, { room }) => sum + room.localMembers.size, 0);
  }

  /**
   * Adds `member` to the room and calls `onResult` with the room, or calls `onResult` with the rejection
   * error. `member` receives no message before that call.
   */
  async addMember(
    roomId: string,
    member: LocalMember,
    onResult: (result: Room | Fault) => void,
  ): Promise<void> {
    let entry = this.roomEntries.get(roomId);
    if (!entry) {
      if (this.roomEntries.size >= this.limits.rooms) {
        const message = `The server has reached its limit of ${this.limits.rooms} rooms (limits.rooms); retry later.`;
        return onResult({ code: 'limit-exceeded', message });
      }
      entry = { room: new Room(), rostersReceived: this.bus?.subscribeRoom(roomId), pendingJoinCount: 0 };
      this.roomEntries.set(roomId, entry);
    }
    entry.pendingJoinCount++;
    await entry.rostersReceived;
    entry.pendingJoinCount--;
    const { room } = entry;
    const rejection = findJoinFault(member.card, room.descriptors, this.limits.members);
    if (!rejection) room.addMember(member);
    this.handleMembershipChange(roomId, entry);
    onResult(rejection ?? room);
  }

  removeMember(roomId: string, member: LocalMember): void {
    const entry = this.roomEntries.get(roomId);
    if (!entry) return;
    entry.room.removeMember(member);
    this.handleMembershipChange(roomId, entry);
  }

  handleTick(): void {
    for (const [roomId, { room }] of this.roomEntries)
      if (room.balanceShards()) this.bus?.publishRoster(roomId);
  }

  relayPacket(roomId: string, sender: LocalMember, toAddress: string, ciphertext: Uint8Array): void {
    const fromAddress = getMemberAddress(sender.card);
    const instanceId = this.roomEntries.get(roomId)?.room.routePacket(fromAddress, toAddress, ciphertext);
    if (instanceId) this.bus?.forwardPacket(instanceId, roomId, fromAddress, toAddress, ciphertext);
  }

  handleRoster(roomId: string, instanceId: string, roster: RosterEntry[]): void {
    this.roomEntries.get(roomId)?.room.setRemoteRoster(instanceId, roster);
  }

  handlePacket(roomId: string, fromAddress: string, toAddress: string, ciphertext: Uint8Array): void {
    this.roomEntries.get(roomId)?.room.routePacket(fromAddress, toAddress, ciphertext);
  }

  handleInstanceTimeout(instanceId: string): void {
    for (const { room } of this.roomEntries.values()) room.setRemoteRoster(instanceId, []);
  }

  getLocalRoster(roomId: string): RosterEntry[] {
    const localMembers = this.roomEntries.get(roomId)?.room.localMembers ?? [];
    return Array.from(localMembers, ({ card, serial, shardId }) => ({ card, serial, shardId }));
  }

  private handleMembershipChange(roomId: string, { room, pendingJoinCount }: RoomEntry): void {
    this.bus?.publishRoster(roomId);
    if (room.localMembers.size > 0 || pendingJoinCount > 0) return;
    this.roomEntries.delete(roomId);
    this.bus?.unsubscribeRoom(roomId);
  }
}
