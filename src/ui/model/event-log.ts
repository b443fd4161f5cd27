import type {
  BudgetSnapshot,
  ClusterEvent,
  DecisionsSnapshot,
  LinkShape,
} from '../../platform/browser/index.ts';
import { getDisplayName } from './display-identity.ts';
import { describeLinkConditions, isConnectivityRestored } from './link-conditions.ts';
import { formatCount, formatDuration, formatQuantity } from './numbers.ts';

export type LogEntryKind = 'partition' | 'member' | 'transfer' | 'decision';

export interface LogEntry {
  id: number;
  atMs: number;
  kind: LogEntryKind;
  type:
    | ClusterEvent['type']
    | 'LinkShaped'
    | 'LockGranted'
    | 'LockFreed'
    | 'LeaderChanged'
    | 'SlotsMoved'
    | 'ServerLost'
    | 'ServerRestored'
    | 'EditSettled'
    | 'BudgetPaused'
    | 'BudgetResumed'
    | 'BudgetDeleted';
  text: string;
  members: string[];
  /** `PeerRecovered` and `ServerRestored` only: the duration of the outage. */
  outageMs?: number;
  /** `PeerRecovered` only: the time since a tab of this browser restored the link during the outage. */
  recoveryMs?: number;
}

/** A transfer that the mesh graph animates along the link between `from` and `to`. */
export interface TransferAnimation {
  id: number;
  atMs: number;
  budget: string;
  from: string;
  to: string;
  units: number;
}

export const ENTRIES_MAX = 500;
/** Lower than ENTRIES_MAX, so that frequent transfers do not evict partition entries. */
export const TRANSFER_ENTRIES_MAX = 150;
const TRANSFER_IDLE_MS = 2_000;
const UNGROUPED_TRANSFERS_MAX = 3;
const TRANSFER_GROUP_WINDOW_MS = 5_000;

type TransferEvent = Extract<ClusterEvent, { type: 'Transfer' }>;

/** Converts cluster events, link changes and decision changes into at most ENTRIES_MAX log entries. */
export class EventLog {
  entries: readonly LogEntry[] = [];
  private nextId = 0;
  private readonly unresponsiveSinceMs = new Map<string, number>();
  private readonly linkRestoredAtMs = new Map<string, number>();
  private readonly lostIds = new Set<string>();
  private serverLostAtMs: number | undefined;
  private transferBurst = { lastAtMs: 0, transferCount: 0 };
  private transferGroup: { entry: LogEntry; count: number; units: number } | undefined;
  private readonly selfId: string;

  constructor(selfId: string) {
    this.selfId = selfId;
  }

  recordEvent(event: ClusterEvent, atMs: number): void {
    const addEntry = (
      kind: LogEntryKind,
      memberId: string,
      text: string,
      durations?: Partial<LogEntry>,
    ): void => {
      this.appendEntry({ atMs, kind, type: event.type, text, members: [memberId], ...durations });
    };
    if (event.type === 'Transfer') this.recordTransfer(event, atMs);
    else if (event.type === 'BudgetChanged') {
      addEntry('decision', this.selfId, `Budget “${event.budget}” is now at revision ${event.revision}`);
    } else if (event.type === 'WorkerRestarted')
      addEntry('member', this.selfId, 'This tab’s worker restarted');
    else if (event.type === 'UnitsReclaimed') {
      const text = `${formatQuantity(event.units, 'unit')} of “${event.budget}” returned to the pool`;
      addEntry('partition', this.selfId, text);
    } else {
      const { peer } = event;
      const name = getDisplayName(peer);
      if (event.type === 'PeerJoined') addEntry('member', peer, `${name} joined`);
      if (event.type === 'PeerMoved') addEntry('member', peer, `${name} is now in another shard`);
      // The recovery of a closed tab also emits `PeerLeft`.
      if (event.type === 'PeerLeft')
        addEntry(
          'member',
          peer,
          this.lostIds.has(peer) ? `${name} was removed from the room` : `${name} left`,
        );
      if (event.type === 'PeerLost') this.lostIds.add(peer);
      else if (event.type.startsWith('Peer')) this.lostIds.delete(peer);
      if (event.type === 'UnitsRecovered')
        addEntry('member', peer, `This tab returned ${name}’s units to the pool`);
      if (event.type === 'LeaseExpired')
        addEntry('partition', peer, `${name}’s lease on “${event.budget}” expired`);
      if (event.type === 'PeerLost') addEntry('partition', peer, `${name} is lost`);
      if (event.type === 'PeerUnresponsive') {
        this.unresponsiveSinceMs.set(peer, atMs);
        addEntry('partition', peer, `${name} is unresponsive`);
      }
      if (event.type === 'PeerRecovered') {
        const durations = this.endOutage(peer, atMs);
        const outageText =
          durations.outageMs === undefined ? '' : ` after ${formatDuration(durations.outageMs)}`;
        const recoveryText =
          durations.recoveryMs === undefined ? '' : `, ${formatDuration(durations.recoveryMs)} from the heal`;
        addEntry('partition', peer, `${name} is back${outageText}${recoveryText}`, durations);
      }
    }
  }

  /** Updates the entries that start with `previousName`. A member's label arrives only after `PeerJoined`. */
  renameMember(memberId: string, previousName: string): void {
    const name = getDisplayName(memberId);
    if (name === previousName) return;
    this.entries = this.entries.map((entry) =>
      entry.kind !== 'transfer' && entry.members[0] === memberId && entry.text.startsWith(previousName)
        ? { ...entry, text: name + entry.text.slice(previousName.length) }
        : entry,
    );
  }

  recordServerState(isUnreachable: boolean, atMs: number): void {
    const { serverLostAtMs } = this;
    if (isUnreachable === (serverLostAtMs !== undefined)) return;
    this.serverLostAtMs = isUnreachable ? atMs : undefined;
    const entry = { atMs, kind: 'partition' as const, members: [this.selfId] };
    if (serverLostAtMs === undefined)
      this.appendEntry({ ...entry, type: 'ServerLost', text: 'The server is out of reach' });
    else {
      const outageMs = atMs - serverLostAtMs;
      this.appendEntry({
        ...entry,
        type: 'ServerRestored',
        text: `The server is back after ${formatDuration(outageMs)}`,
        outageMs,
      });
    }
  }

  recordEditResult(text: string, atMs: number): void {
    this.recordOperation('EditSettled', text, atMs);
  }

  recordPauseChange(wasPaused: boolean, { name, paused }: BudgetSnapshot, atMs: number): void {
    if (paused && !wasPaused)
      this.recordOperation(
        'BudgetPaused',
        `Budget “${name}” is paused${paused.reason ? `: ${paused.reason}` : ''}`,
        atMs,
      );
    if (!paused && wasPaused) this.recordOperation('BudgetResumed', `The pause of “${name}” ended`, atMs);
  }

  recordDeletion(budgetName: string, atMs: number): void {
    this.recordOperation('BudgetDeleted', `Budget “${budgetName}” was deleted`, atMs);
  }

  recordLinkChange(memberId: string, previousShape: LinkShape, nextShape: LinkShape, atMs: number): void {
    const description = describeLinkConditions(nextShape);
    if (isConnectivityRestored(previousShape, nextShape)) this.linkRestoredAtMs.set(memberId, atMs);
    if (description === describeLinkConditions(previousShape)) return;
    const name = getDisplayName(memberId);
    const text = nextShape.offline
      ? `${name} was taken offline`
      : description
        ? `${name}: ${description}`
        : `${name} was healed`;
    this.appendEntry({ atMs, kind: 'partition', type: 'LinkShaped', text, members: [memberId] });
  }

  recordDecisionChanges(
    previousSnapshot: DecisionsSnapshot,
    nextSnapshot: DecisionsSnapshot,
    atMs: number,
  ): void {
    const addEntry = (type: LogEntry['type'], members: (string | null)[], text: string): void => {
      this.appendEntry({ atMs, kind: 'decision', type, text, members: members.filter((id) => id !== null) });
    };
    const previousLocks = new Map(previousSnapshot.locks.map((lock) => [lock.name, lock]));
    for (const { name, holder, grant } of nextSnapshot.locks) {
      const previousState = previousLocks.get(name);
      if (holder && (grant !== previousState?.grant || !previousState.holder)) {
        addEntry(
          'LockGranted',
          [holder],
          `${getDisplayName(holder)} holds lock “${name}”, grant ${formatCount(grant)}`,
        );
      } else if (!holder && previousState?.holder)
        addEntry('LockFreed', [previousState.holder], `Lock “${name}” is free`);
    }
    const previousElections = new Map(
      previousSnapshot.elections.map((election) => [election.name, election]),
    );
    for (const { name, leader, term } of nextSnapshot.elections) {
      const previousState = previousElections.get(name)?.leader ?? null;
      if (leader === previousState && (!leader || term === previousElections.get(name)?.term)) continue;
      const text = leader
        ? `${getDisplayName(leader)} leads “${name}”, term ${term}`
        : `“${name}” has no leader`;
      addEntry('LeaderChanged', [leader ?? previousState], text);
    }
    for (const { count, owners } of nextSnapshot.slots) {
      const previousState = previousSnapshot.slots.find((slotMap) => slotMap.count === count)?.owners ?? [];
      const newOwners = owners.filter((owner, slot) => owner !== null && owner !== previousState[slot]);
      if (newOwners.length > 0)
        addEntry(
          'SlotsMoved',
          [...new Set(newOwners)],
          `${newOwners.length} of ${count} slots changed hands`,
        );
    }
  }

  private recordOperation(type: LogEntry['type'], text: string, atMs: number): void {
    this.appendEntry({ atMs, kind: 'decision', type, text, members: [this.selfId] });
  }

  private endOutage(peerId: string, atMs: number): Pick<LogEntry, 'outageMs' | 'recoveryMs'> {
    const sinceMs = this.unresponsiveSinceMs.get(peerId);
    if (sinceMs === undefined) return {};
    this.unresponsiveSinceMs.delete(peerId);
    const restoredAtMs = Math.max(
      this.linkRestoredAtMs.get(peerId) ?? 0,
      this.linkRestoredAtMs.get(this.selfId) ?? 0,
    );
    return {
      outageMs: atMs - sinceMs,
      recoveryMs: restoredAtMs >= sinceMs ? atMs - restoredAtMs : undefined,
    };
  }

  /**
   * After TRANSFER_IDLE_MS without a transfer, the first UNGROUPED_TRANSFERS_MAX transfers get one entry
   * each. Later transfers are aggregated into one entry per TRANSFER_GROUP_WINDOW_MS.
   */
  private recordTransfer({ from, to, units }: TransferEvent, atMs: number): void {
    const transferCount =
      atMs - this.transferBurst.lastAtMs > TRANSFER_IDLE_MS ? 0 : this.transferBurst.transferCount;
    this.transferBurst = { lastAtMs: atMs, transferCount: transferCount + 1 };
    if (
      transferCount < UNGROUPED_TRANSFERS_MAX ||
      !this.transferGroup ||
      atMs - this.transferGroup.entry.atMs > TRANSFER_GROUP_WINDOW_MS
    ) {
      const text = `${getDisplayName(from)} sent ${formatQuantity(units, 'unit')} to ${getDisplayName(to)}`;
      const entry = this.appendEntry({ atMs, kind: 'transfer', type: 'Transfer', text, members: [from, to] });
      this.transferGroup = { entry, count: 1, units };
      return;
    }
    const { entry: previousEntry, count, units: groupUnits } = this.transferGroup;
    const entry = {
      ...previousEntry,
      members: [...new Set([...previousEntry.members, from, to])],
      text: `${formatQuantity(count + 1, 'transfer')} moved ${formatQuantity(groupUnits + units, 'unit')}`,
    };
    this.transferGroup = { entry, count: count + 1, units: groupUnits + units };
    this.entries = this.entries.map((candidate) => (candidate === previousEntry ? entry : candidate));
  }

  private appendEntry(entryFields: Omit<LogEntry, 'id'>): LogEntry {
    const entry = { id: this.nextId++, ...entryFields };
    const transfers = this.entries.filter(({ kind }) => kind === 'transfer');
    const evictedEntry = transfers.at(-TRANSFER_ENTRIES_MAX);
    const retainedEntries =
      entry.kind === 'transfer'
        ? this.entries.filter((candidate) => candidate !== evictedEntry)
        : this.entries;
    this.entries = [...retainedEntries, entry].slice(-ENTRIES_MAX);
    return entry;
  }
}
