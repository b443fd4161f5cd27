import { createManualClock } from '../../../base/manual-clock.ts';
import { createSeededRandom, generateRandomId } from '../../../base/random.ts';
import { getMemberAddress } from '../../../protocol/rendezvous.ts';
import { getHeartbeatIntervalMs } from '../../../seam/seam.ts';
import { Mesh } from '../mesh.ts';

/**
 * Runs real `Mesh` instances on a manual clock, with simulated WebRTC and rendezvous. While `isUdpEnabled` is
 * false, a new attempt never opens, as with ICE, and an open link drops packets without an error.
 */
export function createMeshHarness(seed = 1) {
  const clock = createManualClock();
  const random = createSeededRandom(seed);
  const members = new Map();
  const endpoints = [];
  const harness = {
    clock,
    endpoints,
    isUdpEnabled: true,
    relayLossRate: 0,
    relayedBytes: 0,
    directBytes: 0,
    delayMs: 5,
  };
  const runAfterDelay = (callback) => clock.after(harness.delayMs, callback);

  const createDialer = (member) => ({
    dial({ initiator }, events) {
      const endpoint = {
        member,
        initiator,
        events,
        startedAtMs: clock.now(),
        isClosed: false,
        remoteEndpoint: undefined,
      };
      const id = endpoints.push(endpoint) - 1;
      const deliverToRemote = (callback) =>
        harness.isUdpEnabled &&
        runAfterDelay(
          () =>
            endpoint.remoteEndpoint &&
            !endpoint.remoteEndpoint.isClosed &&
            callback(endpoint.remoteEndpoint.events),
        );
      if (initiator) runAfterDelay(() => endpoint.isClosed || events.signal({ type: 'offer', id }));
      return {
        signal(data) {
          endpoint.remoteEndpoint = endpoints[data.id];
          if (data.type === 'offer')
            return runAfterDelay(() => endpoint.isClosed || events.signal({ type: 'answer', id }));
          deliverToRemote((remoteEvents) => {
            remoteEvents.open();
            if (!endpoint.isClosed) events.open();
          });
        },
        send(packet) {
          harness.directBytes += packet.length;
          deliverToRemote((remoteEvents) => remoteEvents.data(packet));
        },
        close() {
          if (!endpoint.isClosed) deliverToRemote((remoteEvents) => remoteEvents.close());
          endpoint.isClosed = true;
        },
      };
    },
  });

  /** Sends the roster to each of `rosterMembers`. */
  harness.publishRoster = (rosterMembers = [...members.values()]) => {
    for (const member of rosterMembers) {
      member.mesh.setRoster(
        rosterMembers.filter((otherMember) => otherMember !== member).map(({ descriptor }) => descriptor),
      );
    }
  };

  /** Adds a member, and publishes the new roster unless `shouldPublish` is false. */
  harness.addMember = (id, { webrtc = true, shouldPublish = true } = {}) => {
    const descriptor = { member: id, epoch: 1, boot: generateRandomId(random), webrtc };
    const relayPacket = (toAddress, packet) => {
      harness.relayedBytes += packet.length;
      if (random() >= harness.relayLossRate)
        runAfterDelay(() =>
          members.get(toAddress)?.mesh.receiveRelayedPacket(getMemberAddress(descriptor), packet),
        );
    };
    const mesh = new Mesh({
      descriptor,
      dialer: createDialer(id),
      getIceServers: () => [],
      relayPacket,
      isPeerBlocked: () => member.isOffline,
      clock,
      random,
    });
    const member = {
      descriptor,
      address: getMemberAddress(descriptor),
      mesh,
      receivedFrames: [],
      isOffline: false,
    };
    mesh.frameEmitter.on((from, frame) => member.receivedFrames.push({ from, frame, timeMs: clock.now() }));
    members.set(member.address, member);
    if (shouldPublish) harness.publishRoster();
    return member;
  };

  /** Returns the distinct routes among all pairs of members. */
  harness.getDistinctRoutes = () => [
    ...new Set(
      [...members.values()].flatMap(({ mesh }) => mesh.presentPeerIds.map((peerId) => mesh.getRoute(peerId))),
    ),
  ];

  harness.startHeartbeats = ({ isIdle }) => {
    for (const { mesh } of members.values()) {
      const sendHeartbeats = () => {
        for (const peerId of mesh.presentPeerIds) mesh.sendFrame(peerId, Uint8Array.of(0));
        clock.after(getHeartbeatIntervalMs(mesh.presentPeerIds.length, isIdle), sendHeartbeats);
      };
      clock.after(random() * 500, sendHeartbeats);
    }
  };

  return harness;
}
