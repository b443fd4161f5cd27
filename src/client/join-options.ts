import { checkName, checkOptions, createArgumentError } from '../base/check.ts';
import type { JoinOptions } from '../protocol/client-types.ts';
import { checkIceServers } from '../protocol/ice-servers.ts';
import { LABEL_LENGTH_MAX } from '../protocol/limits.ts';
import { checkLinkShape } from '../protocol/link-shape.ts';

const WEBSOCKET_SCHEMES: Record<string, string> = {
  'ws:': 'ws:',
  'wss:': 'wss:',
  'http:': 'ws:',
  'https:': 'wss:',
};

export interface CheckedJoinOptions extends JoinOptions {
  recover: 'automatic' | 'manual';
}

/** Validates `options`, resolving a relative `signaling` against `baseUrl`. `deriveRoomKeys` validates `room`. */
export function checkJoinOptions(options: JoinOptions, baseUrl?: string): CheckedJoinOptions {
  checkOptions('joinCluster', options, [
    'room',
    'signaling',
    'token',
    'iceServers',
    'recover',
    'dataDir',
    'label',
    'shape',
  ]);
  const { room, signaling, token, iceServers = [], recover = 'automatic', dataDir } = options;
  if (recover !== 'automatic' && recover !== 'manual')
    throw createArgumentError('recover', '"automatic" or "manual"', recover);
  return {
    room,
    signaling: signaling === undefined ? undefined : parseSignalingUrl(signaling, baseUrl),
    token: token === undefined ? undefined : checkName('token', token, 4096),
    iceServers: checkIceServers(iceServers),
    recover,
    label: checkLabel(options.label),
    shape: options.shape === undefined ? undefined : checkLinkShape(options.shape),
    dataDir: dataDir === undefined || dataDir === null ? dataDir : checkName('dataDir', dataDir, 4096),
  };
}

export function checkLabel(label: string | undefined): string | undefined {
  return label === undefined ? undefined : checkName('label', label, LABEL_LENGTH_MAX);
}

/** Returns `rawUrl` as a WebSocket URL. Also accepts the URL that the server prints, which has `http` and no path. */
function parseSignalingUrl(rawUrl: string, baseUrl: string | undefined): string {
  const url = typeof rawUrl === 'string' && rawUrl.trim() ? URL.parse(rawUrl, baseUrl) : null;
  const scheme = url && WEBSOCKET_SCHEMES[url.protocol];
  if (!url || !scheme)
    throw createArgumentError('signaling', 'a URL such as ws://localhost:5173/signal', rawUrl);
  return `${scheme}//${url.host}${url.pathname === '/' ? '/signal' : url.pathname}${url.search}`;
}
