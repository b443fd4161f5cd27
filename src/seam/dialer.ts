/** Creates direct links. All arguments are serializable, so that a worker can call its page's dialer by RPC. */
export interface Dialer {
  dial(options: DialOptions, events: LinkEvents): DirectLink;
}

export interface IceServer {
  urls: string | string[];
  username?: string;
  credential?: string;
}

export interface DialOptions {
  initiator: boolean;
  iceServers: IceServer[];
}

export interface LinkEvents {
  /** Emits an offer, answer or ICE candidate, to be passed to the remote peer's `DirectLink.signal`. */
  signal(data: unknown): void;
  open(): void;
  data(packet: Uint8Array): void;
  /** The link failed or the remote peer closed it. Not called after `DirectLink.close`. */
  close(): void;
}

export interface DirectLink {
  signal(data: unknown): void;
  /** Valid only after `open`. `packet` spans its entire buffer and is not reused, so it may be transferred. */
  send(packet: Uint8Array): void;
  close(): void;
}
