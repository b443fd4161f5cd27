const PROBE_TIMEOUT_MS = 2000;

/**
 * Returns a test of whether the server at the WebSocket URL `url` answers HTTP, or undefined if none is needed. Firefox
 * delays a handshake by up to 60 s after failed ones, and has no such delay for `fetch`.
 */
export function createHttpProbe(url: string): (() => Promise<boolean>) | undefined {
  if (!navigator.userAgent.includes('Firefox/')) return undefined;
  const httpUrl = url.replace(/^ws/, 'http');
  let isForbidden = false;
  self.addEventListener('securitypolicyviolation', ({ blockedURI }) => {
    isForbidden ||= httpUrl.startsWith(blockedURI);
  });
  return async () =>
    isForbidden ||
    fetch(httpUrl, { cache: 'no-store', signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) }).then(
      // A proxy answers with a 5xx status while the server is down.
      ({ status }) => status < 500,
      () => false,
    );
}
