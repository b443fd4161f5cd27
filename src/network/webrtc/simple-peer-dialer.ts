import type SimplePeer from 'simple-peer';
import type { Dialer, DirectLink } from '../../seam/dialer.ts';

export interface PeerDialer extends Dialer {
  /** Closes every link and emits `close` for each. Remote peers then detect it without a timeout. */
  closeAllLinks(): void;
}

/**
 * Creates direct links with simple-peer. `peerClass` may still be loading; if it fails to load, every link
 * closes and the mesh uses the relay. `wrtc` replaces the browser's WebRTC classes.
 */
export function createPeerDialer(
  peerClass: typeof SimplePeer | Promise<typeof SimplePeer>,
  wrtc?: SimplePeer.Options['wrtc'],
): PeerDialer {
  const loadedPeerClass = Promise.resolve(peerClass).catch((error: unknown) => {
    console.error('Heddle could not load simple-peer; all links are relayed:', error);
  });
  const failureHandlers = new Set<() => void>();
  return {
    dial({ initiator, iceServers }, events): DirectLink {
      let peer: SimplePeer.Instance | undefined;
      const closeLink = (): void => {
        failureHandlers.delete(handleFailure);
        peer?.destroy();
        peer = undefined;
      };
      const handleFailure = (): void => {
        if (!failureHandlers.has(handleFailure)) return;
        closeLink();
        events.close();
      };
      /** WebRTC throws if it is disabled or the connection has just closed. `operation` calls only simple-peer. */
      const callWebRtc = (operation: () => void): void => {
        try {
          operation();
        } catch {
          queueMicrotask(handleFailure);
        }
      };
      failureHandlers.add(handleFailure);
      const peerCreation = loadedPeerClass.then((Peer) => {
        if (!Peer) return handleFailure();
        if (!failureHandlers.has(handleFailure)) return;
        callWebRtc(() => {
          // Without `config`, simple-peer would contact public STUN hosts.
          peer = new Peer({ initiator, wrtc, config: { iceServers } });
        });
        if (!peer) return;
        peer.on('signal', (data) => peer && events.signal(data));
        peer.on('connect', () => peer && events.open());
        peer.on('error', handleFailure).on('close', handleFailure);
        // Bypasses the stream's read queue, which uses one timer per message; hidden pages throttle timers.
        peer.push = (data: Uint8Array | string | null): boolean => {
          if (peer && data instanceof Uint8Array)
            events.data(new Uint8Array(data.buffer, data.byteOffset, data.length));
          return true;
        };
      });
      return {
        signal(data) {
          void peerCreation.then(() => callWebRtc(() => peer?.signal(data as SimplePeer.SignalData)));
        },
        send: (packet) => callWebRtc(() => peer?.send(packet)),
        close: closeLink,
      };
    },
    closeAllLinks() {
      for (const handleFailure of failureHandlers) handleFailure();
    },
  };
}
