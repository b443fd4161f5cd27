import { createHmac } from 'node:crypto';
import type { Settings } from './options.ts';

const DEFAULT_TTL_SECONDS = 3_600;

export interface IceConfig {
  iceServers: { urls: string[]; username?: string; credential?: string }[];
  /** The `Date.now()` value at which to issue a new TURN credential: after half of `ttlSeconds`. */
  renewAtMs: number;
}

/** Returns the STUN and TURN servers for one member, with a TURN REST API credential that coturn accepts. */
export function createIceConfig(
  { stunUrls, turn }: Pick<Settings, 'stunUrls' | 'turn'>,
  roomId: string,
): IceConfig {
  const iceServers: IceConfig['iceServers'] = stunUrls.length > 0 ? [{ urls: stunUrls }] : [];
  if (!turn) return { iceServers, renewAtMs: Number.POSITIVE_INFINITY };
  const { urls, secret, ttlSeconds = DEFAULT_TTL_SECONDS } = turn;
  const nowMs = Date.now();
  const username = `${Math.ceil(nowMs / 1000) + ttlSeconds}:${roomId.slice(0, 8)}`;
  iceServers.push({
    urls,
    username,
    credential: createHmac('sha1', secret).update(username).digest('base64'),
  });
  return { iceServers, renewAtMs: nowMs + ttlSeconds * 500 };
}
