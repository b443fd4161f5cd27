import { expect, it } from 'vitest';
import { checkJoinOptions } from './join-options.ts';

const getSignalingUrl = (signaling, baseUrl) =>
  checkJoinOptions({ room: 'a secret', signaling }, baseUrl).signaling;

it('normalizes signaling to a WebSocket URL, and rejects a value with no supported scheme', () => {
  expect(getSignalingUrl(' https://example.com:8443/#room=secret')).toBe('wss://example.com:8443/signal');
  expect(getSignalingUrl('ws://localhost/a/signal?x=1')).toBe('ws://localhost/a/signal?x=1');
  expect(getSignalingUrl('/signal', 'https://example.com/app')).toBe('wss://example.com/signal');
  expect(() => getSignalingUrl('localhost:5173')).toThrow(/signaling must be a URL such as/);
});
