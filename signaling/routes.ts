import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import sirv from 'sirv';
import type { ClientThrottle } from './access.ts';
import type { MountedApp } from './options.ts';
import type { Telemetry } from './telemetry.ts';

/** `'self'` allows the worker script and this server's WebSocket. The favicon is a `data:` URL. */
const CONTENT_SECURITY_POLICY = [
  "default-src 'self'",
  "img-src 'self' data:",
  "object-src 'none'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
].join('; ');

export interface RouteServices {
  appHandler: MountedApp['handle'] | undefined;
  throttle: ClientThrottle;
  telemetry: Telemetry;
  getClientKey(request: IncomingMessage): string;
  /** Returns this server's LAN URLs, for the console's invite link. */
  getVisibleLanUrls(request: IncomingMessage): string[];
  checkHealth(): Promise<boolean>;
}

export function getRequestPath({ url = '' }: IncomingMessage): string {
  return url.split('?', 1)[0] as string;
}

export function createStaticHandler(appDir: string): MountedApp['handle'] {
  // `dev` disables the file cache, whose stale entries would crash the server after a rebuild of `appDir`.
  return sirv(appDir, {
    dev: true,
    etag: true,
    setHeaders: (response) => response.setHeader('Content-Security-Policy', CONTENT_SECURITY_POLICY),
  });
}

function sendResponse(
  response: ServerResponse,
  statusCode: number,
  body: string,
  contentType = 'text/plain; charset=utf-8',
): void {
  response.writeHead(statusCode, { 'Content-Type': contentType, 'Cache-Control': 'no-store' }).end(body);
}

export function createRequestListener(services: RouteServices): RequestListener {
  const { appHandler, throttle, telemetry, getClientKey, getVisibleLanUrls, checkHealth } = services;

  async function routeRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const sendNotFound = (): void => sendResponse(response, 404, 'Not found\n');
    if (request.method !== 'GET' && request.method !== 'HEAD') {
      return sendResponse(response.setHeader('Allow', 'GET, HEAD'), 405, 'Method not allowed\n');
    }
    switch (getRequestPath(request)) {
      case '/healthz':
        return (await checkHealth())
          ? sendResponse(response, 200, 'ok\n')
          : sendResponse(response, 503, 'The store health check failed or timed out\n');
      case '/metrics': {
        const clientKey = getClientKey(request);
        if (throttle.isBlocked(clientKey)) return sendResponse(response, 429, 'Too many requests\n');
        if (!throttle.verifyToken(clientKey, request.headers.authorization?.replace(/^Bearer +/i, ''))) {
          response.setHeader('WWW-Authenticate', 'Bearer');
          return sendResponse(response, 401, 'The bearer token is missing or invalid\n');
        }
        return sendResponse(
          response,
          200,
          await telemetry.registry.metrics(),
          telemetry.registry.contentType,
        );
      }
      case '/heddle.json':
        return sendResponse(
          response,
          200,
          JSON.stringify({ lanUrls: getVisibleLanUrls(request) }),
          'application/json',
        );
      case '/signal':
        // Firefox pages read this status to learn that the server is up again.
        response.setHeader('Access-Control-Allow-Origin', '*');
        return sendResponse(response.setHeader('Upgrade', 'websocket'), 426, 'WebSocket upgrade required\n');
      default:
        return appHandler ? appHandler(request, response, sendNotFound) : sendNotFound();
    }
  }

  return (request, response) => {
    response.setHeader('X-Content-Type-Options', 'nosniff');
    response.setHeader('Referrer-Policy', 'no-referrer');
    // A page can read Server-Timing from its navigation entry; the console uses it to detect a Heddle server.
    response.setHeader('Server-Timing', 'heddle');
    routeRequest(request, response).catch(({ message }) => {
      telemetry.log.warn({ error: message }, 'request failed');
      response.destroy();
    });
  };
}
