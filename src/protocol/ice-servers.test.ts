import { expect, test } from 'vitest';
import { checkIceServers } from './ice-servers.ts';

test.each([
  'stun:host?transport=udp',
  'stuns:host',
  'stun:host:99999',
  'stun:host:0',
  'stun:host:',
  'stun::3478',
  'stun:[::1',
])('refuses the URL %j, and names its entry', (urls) => {
  expect(() => checkIceServers([{ urls: 'stun:[::1]:3478' }, { urls }])).toThrow(
    'iceServers[1].urls must be',
  );
});

test('accepts the obsolete fields that TURN services return', () => {
  const server = { urls: 'turn:host:443?transport=tcp', username: 'user', credential: 'secret' };
  expect(
    checkIceServers([{ ...server, url: server.urls, credentialType: 'password' }, { url: 'stun:host' }]),
  ).toEqual([server, { urls: 'stun:host' }]);
});
