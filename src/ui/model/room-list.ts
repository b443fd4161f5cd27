import { create } from 'zustand';
import { persist } from 'zustand/middleware';

export interface RoomEntry {
  secret: string;
  name: string;
  openedAtMs: number;
  /** The serialized specs of the budgets that the room was made with, until the arbiter has created them. */
  pendingBudgetsJson?: string | undefined;
}

const STORAGE_KEY = 'heddle-console/v1/rooms';
const ROOMS_MAX = 50;

/** The rooms that this browser has made or opened, most recently opened first. */
export const useRoomList = create<{ rooms: RoomEntry[] }>()(
  persist(() => ({ rooms: [] as RoomEntry[] }), { name: STORAGE_KEY }),
);

export function syncRoomListAcrossTabs(): void {
  addEventListener('storage', ({ key }) => {
    if (key === STORAGE_KEY) useRoomList.persist.rehydrate();
  });
}

export function findRoomEntry(secret: string): RoomEntry | undefined {
  return useRoomList.getState().rooms.find((entry) => entry.secret === secret);
}

/** Adds the room or merges `fields` into its entry, and moves it to the start of the list. */
export function saveRoomEntry(fields: Omit<RoomEntry, 'openedAtMs'>): void {
  const entry = { ...findRoomEntry(fields.secret), ...fields, openedAtMs: Date.now() };
  useRoomList.setState(({ rooms }) => ({
    rooms: [entry, ...rooms.filter(({ secret }) => secret !== entry.secret)].slice(0, ROOMS_MAX),
  }));
}

export function deleteRoomEntry(secret: string): void {
  useRoomList.setState(({ rooms }) => ({ rooms: rooms.filter((entry) => entry.secret !== secret) }));
}

/** Appends a number to `name` if another room in the list has that name. */
export function generateUniqueRoomName(name: string): string {
  const existingNames = new Set(useRoomList.getState().rooms.map((entry) => entry.name));
  let uniqueName = name;
  for (let suffix = 2; existingNames.has(uniqueName); suffix++) uniqueName = `${name} ${suffix}`;
  return uniqueName;
}
