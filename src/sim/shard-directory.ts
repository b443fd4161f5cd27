import type { MemoryStore } from '../arbiter/service/memory-store.ts';
import { planShardMoves, selectShard } from '../arbiter/shards/shard-assignment.ts';
import type { Clock } from '../base/clock.ts';
import { Emitter } from '../base/emitter.ts';
import type { BudgetPool } from '../protocol/budget-pool.ts';
import type { Seam } from '../seam/seam.ts';
import { patchMethod } from './patch.ts';

interface Entry {
  shardId: number;
  peerIds: string[];
  rosterChanges: Emitter;
  peerMoves: Emitter<[peerId: string]>;
}

/** The server's part in sharding a simulated room: it assigns the shards, and limits each seam to its own. */
export class ShardDirectory {
  /** The pools in the arbiter's store, by the key of their page. */
  readonly storedPools = new Map<string, BudgetPool>();
  private readonly entries = new Map<string, Entry>();
  private readonly clock: Clock;
  private readonly shardSize: number;

  constructor({ clock, store }: { clock: Clock; store: MemoryStore }, shardSize: number) {
    this.clock = clock;
    this.shardSize = shardSize;
    patchMethod(store, 'eraseData', (eraseData) => () => {
      this.storedPools.clear();
      eraseData();
    });
    patchMethod(store, 'commitRoom', (commitRoom) => (roomId, commit, ...otherArguments) => {
      for (const [key, text] of commit.writes) if (/^(pool|shard)"/.test(key)) this.recordPage(key, text);
      return commitRoom(roomId, commit, ...otherArguments);
    });
  }

  get shardIdByMember(): Map<string, number> {
    return new Map(this.entries.entries().map(([id, { shardId }]) => [id, shardId]));
  }

  joinShard(seam: Seam, siblingIds: readonly string[]): Seam {
    const { entries } = this;
    const id = seam.self;
    const shardId = selectShard(this.shardIdByMember, { siblingIds }, this.shardSize);
    const entry: Entry = { shardId, peerIds: [], rosterChanges: new Emitter(), peerMoves: new Emitter() };
    const isPeer = (peerId: string): boolean => entry.peerIds.includes(peerId);
    entries.set(id, entry);
    this.updateRoster(shardId);
    return {
      ...seam,
      peers: () => entry.peerIds,
      route: (peerId) => (isPeer(peerId) ? seam.route(peerId) : 'none'),
      send: (peerId, frame) => isPeer(peerId) && seam.send(peerId, frame),
      // The last frames of a member that has left are still delivered.
      onFrame: (listener) =>
        seam.onFrame((peerId, frame) => (isPeer(peerId) || !entries.has(peerId)) && listener(peerId, frame)),
      onPeersChange: entry.rosterChanges.on,
      onPeerMove: entry.peerMoves.on,
      getShardId: () => entry.shardId,
      close: () => {
        seam.close();
        if (entries.get(id) !== entry) return;
        entries.delete(id);
        entry.peerIds = [];
        this.updateRoster(entry.shardId);
      },
    };
  }

  moveMember(id: string, shardId: number): void {
    const entry = this.entries.get(id);
    if (!entry || entry.shardId === shardId) return;
    const { shardId: previousShardId, peerIds: previousPeerIds } = entry;
    entry.shardId = shardId;
    this.updateRoster(previousShardId);
    this.updateRoster(shardId);
    for (const peerId of previousPeerIds) {
      entry.peerMoves.emit(peerId);
      this.entries.get(peerId)?.peerMoves.emit(id);
    }
  }

  /** Applies the server's moves until the room is balanced for shards of `shardSize`. */
  balanceShards(shardSize = this.shardSize): void {
    const moves = planShardMoves(this.shardIdByMember, shardSize);
    for (const [id, shardId] of moves) this.moveMember(id, shardId);
    if (moves.size > 0) this.balanceShards(shardSize);
  }

  private recordPage(key: string, text: string | null): void {
    if (text === null) this.storedPools.delete(key);
    else this.storedPools.set(key, JSON.parse(text)[1].pool);
  }

  private updateRoster(shardId: number): void {
    const members = [...this.entries].filter(([, entry]) => entry.shardId === shardId);
    for (const [id, entry] of members) {
      entry.peerIds = members.flatMap(([peerId]) => (peerId === id ? [] : peerId));
      this.clock.after(0, () => entry.rosterChanges.emit());
    }
  }
}
