import * as v from 'valibot';
import {
  planShardMoves,
  type ShardPreferences,
  selectShard,
} from '../src/arbiter/shards/shard-assignment.ts';
import type { Fault } from '../src/base/errors.ts';
import {
  createIdentityCopiedFault,
  getMemberAddress,
  type MemberDescriptor,
  MemberDescriptorSchema,
} from '../src/protocol/rendezvous.ts';
import { ShardIdSchema } from '../src/protocol/shards.ts';
import { encodeEnvelope, type ServerMessage } from '../src/protocol/signaling-messages.ts';

/**
 * One connection of a member, on any instance. `serial` increases with each reconnect of the same boot id.
 */
export const RosterEntrySchema = v.object({
  card: MemberDescriptorSchema,
  serial: v.number(),
  shardId: ShardIdSchema,
});
export type RosterEntry = v.InferOutput<typeof RosterEntrySchema>;

/** Members move only after this many ticks of imbalance, so that a room that is reconnecting keeps its shards. */
const MOVE_AFTER_TICKS = 10;

/** A member that is connected to this instance. The room assigns its `shardId`. */
export interface LocalMember extends RosterEntry {
  /** From its `hello` message. */
  readonly preferences: ShardPreferences;
  sendMessage(message: ServerMessage): void;
  sendEnvelope(envelope: Uint8Array): void;
  /**
   * Closes the connection. With `error` the member does not retry; without it, a newer connection replaced
   * this one.
   */
  disconnect(error?: Fault): void;
}

/** A local member, or the id of the remote instance that the member is connected to. */
type PacketRoute = LocalMember | string;

/**
 * Orders two entries with the same member id. The result is independent of arrival order, so all instances
 * agree.
 */
function hasPrecedence(entry: RosterEntry, otherEntry: RosterEntry): boolean {
  if (entry.card.epoch !== otherEntry.card.epoch) return entry.card.epoch > otherEntry.card.epoch;
  if (entry.card.boot !== otherEntry.card.boot) return entry.card.boot < otherEntry.card.boot;
  return entry.serial > otherEntry.serial;
}

/**
 * This instance's view of one room's membership: its local members and the rosters of the other instances.
 */
export class Room {
  readonly localMembers = new Set<LocalMember>();
  private readonly remoteRosters = new Map<string, RosterEntry[]>();
  private entriesByMemberId = new Map<string, RosterEntry>();
  private routesByAddress = new Map<string, PacketRoute>();
  /** The shards of `entriesByMemberId`, as the local members were last told. */
  private shardIdByMember = new Map<string, number>();
  private imbalancedTickCount = 0;

  get descriptors(): MemberDescriptor[] {
    return Array.from(this.entriesByMemberId.values(), ({ card }) => card);
  }

  /** The other members of the shard of `member`. */
  listPeers({ card, shardId }: RosterEntry): MemberDescriptor[] {
    return [...this.entriesByMemberId.values()]
      .filter((entry) => entry.shardId === shardId && entry.card.member !== card.member)
      .map((entry) => entry.card);
  }

  /** Call once per tick. Returns whether a local member has moved to another shard. */
  balanceShards(): boolean {
    const moves = planShardMoves(this.shardIdByMember);
    this.imbalancedTickCount = moves.size > 0 ? this.imbalancedTickCount + 1 : 0;
    if (this.imbalancedTickCount < MOVE_AFTER_TICKS) return false;
    const movingMembers = [...this.localMembers].filter(({ card }) => moves.has(card.member));
    for (const member of movingMembers) member.shardId = moves.get(member.card.member) as number;
    if (movingMembers.length > 0) this.reconcileMembership();
    return movingMembers.length > 0;
  }

  /** Assigns the shard of `member`. Sends it no `joined` messages, because its `welcome` message lists the existing members. */
  addMember(member: LocalMember): void {
    const { previousShardId = this.shardIdByMember.get(member.card.member), siblingIds } = member.preferences;
    const otherShardIds = new Map(this.shardIdByMember);
    otherShardIds.delete(member.card.member);
    member.shardId = selectShard(otherShardIds, { previousShardId, siblingIds });
    this.localMembers.add(member);
    this.reconcileMembership(member);
  }

  removeMember(member: LocalMember): void {
    if (this.localMembers.delete(member)) this.reconcileMembership();
  }

  setRemoteRoster(instanceId: string, roster: RosterEntry[]): void {
    if (roster.length > 0) this.remoteRosters.set(instanceId, roster);
    else if (!this.remoteRosters.delete(instanceId)) return;
    this.reconcileMembership();
  }

  /** Sends the packet if `toAddress` is a local member. If it is a remote member, returns its instance id. */
  routePacket(fromAddress: string, toAddress: string, ciphertext: Uint8Array): string | undefined {
    const route = this.routesByAddress.get(toAddress);
    if (typeof route === 'string') return route;
    route?.sendEnvelope(encodeEnvelope(fromAddress, ciphertext));
    return undefined;
  }

  /**
   * Selects one entry per member id with `hasPrecedence`, disconnects superseded local members, and sends
   * the changes of its shard to each remaining local member except `joiningMember`.
   */
  private reconcileMembership(joiningMember?: LocalMember): void {
    const previousEntries = this.entriesByMemberId;
    const entries = new Map<string, RosterEntry>();
    const routesByMemberId = new Map<string, [address: string, route: PacketRoute]>();
    const addCandidate = (entry: RosterEntry, route: PacketRoute): void => {
      const selectedEntry = entries.get(entry.card.member);
      if (selectedEntry && !hasPrecedence(entry, selectedEntry)) return;
      entries.set(entry.card.member, entry);
      routesByMemberId.set(entry.card.member, [getMemberAddress(entry.card), route]);
    };
    for (const member of this.localMembers) addCandidate(member, member);
    for (const [instanceId, roster] of this.remoteRosters) {
      for (const entry of roster) addCandidate(entry, instanceId);
    }
    this.entriesByMemberId = entries;
    this.routesByAddress = new Map(routesByMemberId.values());

    const previousShardIds = this.shardIdByMember;
    this.shardIdByMember = new Map(entries.entries().map(([memberId, { shardId }]) => [memberId, shardId]));
    const messagesByShard = new Map<number, ServerMessage[]>();
    for (const [member, shardId] of previousShardIds) {
      if (this.shardIdByMember.get(member) !== shardId)
        messagesByShard
          .getOrInsert(shardId, [])
          .push({ type: 'left', member, ...(entries.has(member) && { isMoved: true }) });
    }
    for (const [memberId, { card, shardId }] of entries) {
      if (
        previousEntries.get(memberId)?.card.boot !== card.boot ||
        previousShardIds.get(memberId) !== shardId
      )
        messagesByShard.getOrInsert(shardId, []).push({ type: 'joined', card });
    }
    for (const member of this.localMembers) {
      const { card, shardId } = member;
      const selectedEntry = entries.get(member.card.member) as RosterEntry;
      if (selectedEntry !== member) {
        this.localMembers.delete(member);
        const isReconnect = selectedEntry.card.boot === member.card.boot;
        member.disconnect(isReconnect ? undefined : createIdentityCopiedFault(member.card.member));
      } else if (member === joiningMember) continue;
      else if (previousShardIds.get(card.member) !== shardId)
        member.sendMessage({ type: 'moved', shardId, cards: this.listPeers(member) });
      else for (const message of messagesByShard.get(shardId) ?? []) member.sendMessage(message);
    }
  }
}
