import { isMainThread } from 'node:worker_threads';
import type * as Addon from 'node-datachannel/polyfill';
import SimplePeer from 'simple-peer';
import { createPeerDialer, type PeerDialer } from '../../network/webrtc/simple-peer-dialer.ts';
import type { Dialer, DialOptions, DirectLink, IceServer, LinkEvents } from '../../seam/dialer.ts';

/** node-datachannel interpolates credentials into a URL, and temporary TURN credentials contain ":", "/" and "+". */
function escapeCredentials({ urls, username = '', credential = '' }: IceServer): IceServer {
  return { urls, username: encodeURIComponent(username), credential: encodeURIComponent(credential) };
}

/** Returns a writable copy: simple-peer assigns to `sdp`, which is read-only in node-datachannel. */
function copyDescription({ type, sdp }: RTCSessionDescriptionInit): RTCSessionDescriptionInit {
  return { type, sdp };
}

/**
 * Returns undefined if the addon is not installed for this platform. Bundlers cannot process a native module, and do not
 * follow `getBuiltinModule`.
 */
function loadAddon(): typeof Addon | undefined {
  try {
    return process.getBuiltinModule('node:module').createRequire(import.meta.url)(
      'node-datachannel/polyfill',
    );
  } catch {
    return undefined;
  }
}

function adaptConnectionClass({ RTCPeerConnection }: typeof Addon): typeof Addon.RTCPeerConnection {
  return class extends RTCPeerConnection {
    constructor({ iceServers = [] }: RTCConfiguration = {}) {
      super({ iceServers: iceServers.map(escapeCredentials) });
    }

    override createOffer(): Promise<RTCSessionDescriptionInit> {
      return super.createOffer().then(copyDescription);
    }

    override createAnswer(): Promise<RTCSessionDescriptionInit> {
      return super.createAnswer().then(copyDescription);
    }
  };
}

/**
 * Defers the offerer's ICE candidates until it has received the answer. If the remote peer connects before that,
 * node-datachannel either drops the first DTLS message, which adds a 1 s delay, or rejects it, which fails the
 * link.
 */
function dialWithDeferredCandidates(dialer: Dialer, options: DialOptions, events: LinkEvents): DirectLink {
  let deferredCandidates: unknown[] | undefined = [];
  const link = dialer.dial(options, {
    ...events,
    signal(data) {
      const { type, sdp } = data as RTCSessionDescriptionInit;
      if (sdp) events.signal({ type, sdp: sdp.replace(/^a=(candidate|end-of-candidates).*\r\n/gm, '') });
      else if (deferredCandidates) deferredCandidates.push(data);
      else events.signal(data);
    },
  });
  return {
    ...link,
    signal(data) {
      link.signal(data);
      if (!(data as RTCSessionDescriptionInit).sdp) return;
      for (const candidate of deferredCandidates ?? []) events.signal(candidate);
      deferredCandidates = undefined;
    },
  };
}

/**
 * Creates direct links in Node, with simple-peer on node-datachannel. Returns undefined without that addon, and in a worker
 * thread, where its process-wide state crashes the process.
 */
export function createNodeDialer(): PeerDialer | undefined {
  const addon = isMainThread ? loadAddon() : undefined;
  if (!addon) return undefined;
  const wrtc = { ...addon, RTCPeerConnection: adaptConnectionClass(addon) };
  const dialer = createPeerDialer(SimplePeer, wrtc as unknown as SimplePeer.Options['wrtc']);
  return {
    ...dialer,
    dial: (options, events) =>
      options.initiator ? dialWithDeferredCandidates(dialer, options, events) : dialer.dial(options, events),
  };
}
