import { checkChoice, checkName, checkOptions, createArgumentError } from '../base/check.ts';
import type { IceServer } from '../seam/dialer.ts';

/** Browsers implement neither `stuns:` nor a transport for `stun:`. */
const ICE_URL_PATTERN = /^(?<scheme>stun|turns?):(?<address>[^\s/?@#]+)(?<transport>\?transport=(udp|tcp))?$/;

/**
 * Validates `servers` in advance, because WebRTC reports an invalid entry only as a link that never opens. The result
 * omits the obsolete fields `url` and `credentialType`, which TURN services still return.
 */
export function checkIceServers(servers: IceServer[], fieldName = 'iceServers'): IceServer[] {
  if (!Array.isArray(servers))
    throw createArgumentError(fieldName, 'an array of { urls, username, credential }', servers);
  return servers.map((server: IceServer & { url?: string; credentialType?: string }, index) => {
    const entryName = `${fieldName}[${index}]`;
    checkOptions(entryName, server, ['urls', 'username', 'credential', 'url', 'credentialType']);
    const {
      url: obsoleteUrl,
      credentialType = 'password',
      urls = obsoleteUrl as string,
      ...credentials
    } = server;
    checkChoice(`${entryName}.credentialType`, credentialType, ['password']);
    if (Array.isArray(urls) && urls.length === 0) checkIceUrl(`${entryName}.urls`, urls);
    for (const url of [urls].flat()) {
      checkIceUrl(`${entryName}.urls`, url);
      if (url.startsWith('turn')) {
        checkName(`${entryName}.username`, server.username);
        checkName(`${entryName}.credential`, server.credential);
      }
    }
    return { urls, ...credentials };
  });
}

export function checkIceUrl(fieldName: string, url: unknown, expectedScheme = ''): void {
  const {
    scheme = '',
    address,
    transport,
  } = (typeof url === 'string' && ICE_URL_PATTERN.exec(url)?.groups) || {};
  const parsedAddress = address && !address.endsWith(':') ? URL.parse(`ice://${address}`) : null;
  const isValid = parsedAddress?.hostname && parsedAddress.port !== '0' && !(transport && scheme === 'stun');
  if (isValid && scheme.startsWith(expectedScheme)) return;
  throw createArgumentError(fieldName, `a URL such as ${expectedScheme || 'stun'}:example.com:3478`, url);
}
