import { HeddleError, SECRET_LENGTH_MIN } from '../../platform/browser/index.ts';
import { type BudgetSpecs, DEFAULT_BUDGET_NAME, DEFAULT_BUDGET_SPEC } from './presets.ts';
import { findRoomEntry, generateUniqueRoomName, saveRoomEntry } from './room-list.ts';
import { serializeValue } from './tab-storage.ts';

export interface RoomConfig {
  secret: string;
  name: string;
  /** True for this browser's default room, which a URL without `#room=` joins. */
  isDefault: boolean;
  /** The budgets to create if they do not exist. */
  budgets: BudgetSpecs;
  /** The signaling server's WebSocket URL. Undefined if a static host serves the page. */
  signaling: string | undefined;
  token: string | undefined;
}

const DEFAULT_ROOM_KEY = 'heddle-console/v1/room';
const TOKEN_KEY = 'heddle-console/v1/token';
const CONSOLE_SECRET_PREFIX = 'console-';

const DEFAULT_ROOM_NAME = 'Playground';
export const ROOM_NAME_LENGTH_MAX = 60;

const generateSecret = (): string => CONSOLE_SECRET_PREFIX + crypto.randomUUID().replaceAll('-', '');

/**
 * Returns true if a console generated `room.secret`. Tabs are participants in such a room, and observers in
 * others.
 */
export function isConsoleRoom(room: RoomConfig): boolean {
  return room.secret.startsWith(CONSOLE_SECRET_PREFIX);
}

/**
 * Resolves to the room in `location.hash`, or to the default room. Rejects with `insecure-context` or
 * `storage-failed`.
 */
export async function resolveRoom(): Promise<RoomConfig> {
  if (!isSecureContext) throw new HeddleError('insecure-context', `${location.origin} is plain HTTP.`);
  const fragment = parseFragment(location.hash);
  const secret = fragment.get('room')?.trim() || (await getOrCreateDefaultSecret());
  const isDefault = !fragment.get('room')?.trim() || secret === readStoredItem(DEFAULT_ROOM_KEY);
  const entry = findRoomEntry(secret);
  const linkName = fragment.get('name')?.trim().slice(0, ROOM_NAME_LENGTH_MAX);
  // The link that `heddle serve` prints has a console secret and no name.
  const isNewPlayground = !entry && !linkName && secret.startsWith(CONSOLE_SECRET_PREFIX);
  const fallbackName = isNewPlayground ? 'Shared playground' : 'Room';
  const name =
    entry?.name ?? (isDefault ? DEFAULT_ROOM_NAME : generateUniqueRoomName(linkName || fallbackName));
  const playgroundJson = serializeValue({ [DEFAULT_BUDGET_NAME]: DEFAULT_BUDGET_SPEC });
  const pendingBudgetsJson = isDefault || isNewPlayground ? playgroundJson : entry?.pendingBudgetsJson;
  if (secret.length >= SECRET_LENGTH_MIN) saveRoomEntry({ secret, name, pendingBudgetsJson });
  return {
    secret,
    name,
    isDefault,
    budgets: JSON.parse(pendingBudgetsJson ?? '{}'),
    signaling: getSignalingUrl(),
    token: readToken(),
  };
}

/** Returns the access token in the URL fragment, or else the stored one. */
export function readToken(): string | undefined {
  return parseFragment(location.hash).get('token') ?? readStoredItem(TOKEN_KEY);
}

export function saveToken(token: string): void {
  accessStorage((storage) => storage.setItem(TOKEN_KEY, token));
}

function formatFragment(parameters: Record<string, string | null | undefined>): string {
  return Object.entries(parameters)
    .flatMap(([key, value]) => (value ? `${key}=${encodeURIComponent(value)}` : []))
    .join('&');
}

/** Escapes "+" first: it is common in secrets, and `URLSearchParams` would decode it as a space. */
function parseFragment(hash: string): URLSearchParams {
  return new URLSearchParams(hash.replace(/^#/, '').replaceAll('+', '%2B'));
}

function readStoredItem(key: string): string | undefined {
  return accessStorage((storage) => storage.getItem(key)) ?? undefined;
}

function accessStorage<Result>(runOperation: (storage: Storage) => Result): Result {
  try {
    return runOperation(localStorage);
  } catch (cause) {
    throw new HeddleError('storage-failed', 'The browser refused access to local storage.', { cause });
  }
}

/**
 * Concurrently opened tabs must return the same secret. A `localStorage` write propagates to other processes
 * asynchronously, even under a Web Lock, so the tab also holds a lock whose name contains the secret.
 */
async function getOrCreateDefaultSecret(): Promise<string> {
  const lockNamePrefix = `${DEFAULT_ROOM_KEY}=`;
  return (
    readStoredItem(DEFAULT_ROOM_KEY) ??
    navigator.locks.request(DEFAULT_ROOM_KEY, async () => {
      const { held: heldLocks = [] } = await navigator.locks.query();
      const secretLockName = heldLocks.find(({ name }) => name?.startsWith(lockNamePrefix))?.name;
      const secret =
        readStoredItem(DEFAULT_ROOM_KEY) ?? secretLockName?.slice(lockNamePrefix.length) ?? generateSecret();
      accessStorage((storage) => storage.setItem(DEFAULT_ROOM_KEY, secret));
      await new Promise((resolve) =>
        navigator.locks.request(lockNamePrefix + secret, { mode: 'shared' }, () => {
          resolve(undefined);
          return new Promise(() => {});
        }),
      );
      return secret;
    })
  );
}

/**
 * Detects the heddle server by its `Server-Timing` header, so that no probe request goes to a static host.
 */
function getSignalingUrl(): string | undefined {
  const [navigation] = performance.getEntriesByType('navigation') as PerformanceNavigationTiming[];
  if (!navigation?.serverTiming.some(({ name }) => name === 'heddle')) return undefined;
  return new URL('signal', location.href).href.replace(/^http/, 'ws');
}

export function buildInviteLink(
  { secret, token }: RoomConfig,
  name: string,
  origin = location.origin,
): string {
  return `${origin}${location.pathname}#${formatFragment({ room: secret, token, name })}`;
}

export function isLoopbackOrigin(): boolean {
  return /^(localhost|127\.[\d.]+|\[::1\])$/.test(location.hostname);
}

/** Resolves to the first HTTPS origin in the server's `lanUrls`, or to undefined if none is available. */
export async function fetchLanOrigin(): Promise<string | undefined> {
  try {
    const { lanUrls = [] }: { lanUrls?: string[] } = await (await fetch('heddle.json')).json();
    return lanUrls.map((url) => new URL(url).origin).find((origin) => origin.startsWith('https:'));
  } catch {
    return undefined;
  }
}

/**
 * Parses `input` as an invite link or a secret. Returns undefined for a secret shorter than
 * SECRET_LENGTH_MIN.
 */
export function parseSecret(input: string): string | undefined {
  const text = input.trim();
  const linkSecret = text.includes('#') ? parseFragment(text.slice(text.indexOf('#'))).get('room') : null;
  const secret = linkSecret ?? (/^https?:\/\//i.test(text) ? '' : text);
  return secret.length >= SECRET_LENGTH_MIN ? secret : undefined;
}

/**
 * Retains the `name` of `inviteLink`, and its `token` if it links to this server. The `token` of the current fragment is
 * retained too, because it is stored only once the server has accepted it.
 */
export function openRoom(secret: string, inviteLink = ''): void {
  const url = URL.parse(inviteLink.trim());
  const linkFragment = parseFragment(url?.hash ?? '');
  const linkToken = url?.origin === location.origin ? linkFragment.get('token') : null;
  const token = linkToken ?? parseFragment(location.hash).get('token');
  location.hash = formatFragment({ room: secret, token, name: linkFragment.get('name') });
}

export function openDefaultRoom(): void {
  openRoom('');
}

export function createRoom(name: string, budgets: BudgetSpecs): void {
  const secret = generateSecret();
  const uniqueName = generateUniqueRoomName(name.slice(0, ROOM_NAME_LENGTH_MAX));
  saveRoomEntry({ secret, name: uniqueName, pendingBudgetsJson: serializeValue(budgets) });
  openRoom(secret);
}

/**
 * Stores `token` under TOKEN_KEY, removes any `token` parameter from the URL fragment, and reloads the page.
 */
export function retryWithToken(token: string): void {
  saveToken(token);
  history.replaceState(null, '', location.href.replace(/(?<=[#&])token=[^&]*&?/, ''));
  location.reload();
}
