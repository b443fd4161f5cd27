import { createPeerDialer, type PeerDialer } from '../../network/webrtc/simple-peer-dialer.ts';

/**
 * Creates direct links with simple-peer's prebuilt bundle, which needs no Node globals. The import is dynamic
 * because evaluating the bundle reads `localStorage`, which prints a warning in Node during server rendering.
 */
export function createBrowserDialer(hasWebRtc: boolean): PeerDialer {
  // Nothing dials without WebRTC, and a service worker cannot import the bundle.
  if (!hasWebRtc) return createPeerDialer(new Promise(() => {}));
  // @ts-expect-error The prebuilt bundle has no type declarations.
  return createPeerDialer(import('simple-peer/simplepeer.min.js').then((bundle) => bundle.default));
}
