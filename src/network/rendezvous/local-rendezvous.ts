import * as v from 'valibot';
import { type Clock, DeadlineTimer } from '../../base/clock.ts';
import { convertToFault, type Fault } from '../../base/errors.ts';
import {
  type CustomRendezvousOptions,
  createIdentityCopiedFault,
  createWireVersionFault,
  findJoinFault,
  getMemberAddress,
  MEMBERS_MAX,
  type MemberDescriptor,
  MemberDescriptorSchema,
  type Rendezvous,
  type RendezvousEvents,
} from '../../protocol/rendezvous.ts';
import type { RoomKeys } from '../../protocol/room-keys.ts';
import { parseJson } from '../../protocol/signaling-messages.ts';
import { type ArbiterHost, type ArbiterSession, WIRE_VERSION } from '../../seam/seam.ts';

export interface LocalRendezvousOptions {
  arbiter: ArbiterHost;
  /** Defaults to `navigator.locks`. */
  locks?: LockManager;
}

const PROBE_INTERVAL_MS = 1_000;
const MISSED_PROBES_MAX = 4;

/** A message without `packet` only announces the sender's presence. */
const ChannelMessageSchema = v.object({
  card: MemberDescriptorSchema,
  packet: v.optional(v.instance(Uint8Array)),
});

export function createLocalRendezvousOptions(
  options: LocalRendezvousOptions,
  roomKeys: RoomKeys,
  clock: Clock,
): CustomRendezvousOptions {
  return {
    openRendezvous: (descriptor, events) => openLocalRendezvous(options, roomKeys, clock, descriptor, events),
  };
}

/**
 * The rendezvous among one browser's tabs. Each member holds a Web Lock whose name contains its descriptor, so the
 * browser maintains the roster and removes terminated members. Each member receives on its own BroadcastChannel.
 *
 * Tabs opened after site data is cleared share channels, but not locks, with existing tabs. Members that detect
 * this broadcast a probe every `PROBE_INTERVAL_MS`, and remove a peer after `MISSED_PROBES_MAX` probes without a
 * message.
 */
function openLocalRendezvous(
  options: LocalRendezvousOptions,
  roomKeys: RoomKeys,
  clock: Clock,
  descriptor: MemberDescriptor,
  events: RendezvousEvents,
): Rendezvous {
  const { locks = navigator.locks } = options;
  const namePrefix = `heddle/${roomKeys.id}/present/`;
  const getLockName = ({ member, epoch, boot, webrtc }: MemberDescriptor): string =>
    `${namePrefix}${WIRE_VERSION}/${JSON.stringify({ member, epoch, boot, webrtc })}`;
  const openChannel = (address: string): BroadcastChannel => new BroadcastChannel(namePrefix + address);

  const roster = new Map<string, MemberDescriptor>();
  const peerChannels = new Map<string, BroadcastChannel>();
  const receiveChannel = openChannel(getMemberAddress(descriptor));
  const presenceChannel = openChannel('');
  /** For each peer whose lock is not visible, the number of probes sent since its last message. */
  const missedProbeCounts = new Map<MemberDescriptor, number>();
  const probeTimer = new DeadlineTimer(clock, sendProbe);
  const closeController = new AbortController();
  const { signal } = closeController;
  const closePromise = new Promise((resolve) => signal.addEventListener('abort', resolve));
  let session: ArbiterSession | undefined;

  function closeRendezvous(): void {
    closeController.abort();
    probeTimer.stop();
    receiveChannel.close();
    presenceChannel.close();
    for (const peerChannel of peerChannels.values()) peerChannel.close();
    peerChannels.clear();
    session?.close();
    session = undefined;
  }

  function closeWithFault(fault: Fault): void {
    if (signal.aborted) return;
    closeRendezvous();
    events.onStatus({ state: 'refused', fault });
  }

  /** Web Locks rejects with a `DOMException`, as when storage is denied. Any other `error` is a programming error. */
  function handleError(error: unknown): void {
    closeWithFault(
      convertToFault(error, error instanceof DOMException ? 'storage-failed' : 'internal-error'),
    );
  }

  /** The first published roster must be complete, so nothing is published until `session` exists. */
  function publishRoster(): void {
    if (session) events.onRoster([...roster.values()]);
  }

  function removeFromRoster(peer: MemberDescriptor): void {
    peerChannels.get(getMemberAddress(peer))?.close();
    peerChannels.delete(getMemberAddress(peer));
    roster.delete(peer.member);
  }

  /**
   * Adds `peer` to `roster`. Returns false if it is the local member, or is listed with an equal or higher epoch.
   */
  function addMember(peer: MemberDescriptor): boolean {
    const existingPeer = roster.get(peer.member);
    if (peer.member === descriptor.member || (existingPeer && existingPeer.epoch >= peer.epoch)) return false;
    if (existingPeer) removeFromRoster(existingPeer);
    roster.set(peer.member, peer);
    peerChannels.set(getMemberAddress(peer), openChannel(getMemberAddress(peer)));
    // Closing aborts the lock request; `handleError` ignores that rejection.
    watchMemberLock(peer).catch(handleError);
    return true;
  }

  async function watchMemberLock(peer: MemberDescriptor): Promise<void> {
    const lockName = getLockName(peer);
    if (await locks.request(lockName, { mode: 'shared', ifAvailable: true }, Boolean)) {
      missedProbeCounts.set(peer, 0);
      if (!signal.aborted) probeTimer.scheduleWithin(0);
    } else await locks.request(lockName, { mode: 'shared', signal }, () => removeMember(peer));
  }

  function removeMember(peer: MemberDescriptor): void {
    missedProbeCounts.delete(peer);
    if (roster.get(peer.member) !== peer) return;
    removeFromRoster(peer);
    publishRoster();
  }

  function sendProbe(): void {
    presenceChannel.postMessage({ card: descriptor });
    for (const [peer, missedCount] of missedProbeCounts) {
      if (missedCount < MISSED_PROBES_MAX) missedProbeCounts.set(peer, missedCount + 1);
      else removeMember(peer);
    }
    if (missedProbeCounts.size > 0) probeTimer.scheduleWithin(PROBE_INTERVAL_MS);
  }

  function handleMessage({ data }: MessageEvent): void {
    if (!v.is(ChannelMessageSchema, data)) events.onDrop();
    else if (data.card.member !== descriptor.member) {
      if (addMember(data.card)) publishRoster();
      const existingPeer = roster.get(data.card.member) as MemberDescriptor;
      if (missedProbeCounts.has(existingPeer)) missedProbeCounts.set(existingPeer, 0);
      if (data.packet) events.onPacket(getMemberAddress(data.card), data.packet);
    } else if (data.card.epoch >= descriptor.epoch)
      closeWithFault(createIdentityCopiedFault(descriptor.member));
  }

  /** Runs while the local member's lock is held, so of two concurrent joins at least one observes the other. */
  async function joinRoom(): Promise<void> {
    const { held: heldLocks = [] } = await locks.query();
    if (signal.aborted) return;
    const peers: MemberDescriptor[] = [];
    for (const { name: lockName = '', mode } of heldLocks) {
      if (mode !== 'exclusive' || !lockName.startsWith(namePrefix) || lockName === getLockName(descriptor))
        continue;
      const [wireVersion, ...jsonSegments] = lockName.slice(namePrefix.length).split('/');
      if (wireVersion !== `${WIRE_VERSION}`)
        return closeWithFault(createWireVersionFault(wireVersion, 'another tab'));
      const peer = parseJson(MemberDescriptorSchema, jsonSegments.join('/'));
      if (peer) peers.push(peer);
    }
    const fault = findJoinFault(descriptor, peers, MEMBERS_MAX);
    if (fault) return closeWithFault(fault);
    for (const peer of peers) addMember(peer);
    presenceChannel.postMessage({ card: descriptor });
    session = options.arbiter.connect(roomKeys.id, descriptor.member, (message) =>
      queueMicrotask(() => events.onArbiterMessage(message)),
    );
    publishRoster();
    events.onStatus({ state: 'open' });
    await closePromise;
  }

  receiveChannel.onmessage = handleMessage;
  presenceChannel.onmessage = handleMessage;
  const lockRequest = locks.request(getLockName(descriptor), joinRoom).catch(handleError);
  return {
    relayPacket: (toAddress, packet) =>
      peerChannels.get(toAddress)?.postMessage({ card: descriptor, packet }),
    sendToArbiter: (message) => session?.receive(message),
    async close() {
      closeRendezvous();
      await lockRequest;
    },
  };
}
