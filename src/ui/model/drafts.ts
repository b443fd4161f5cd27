import { create } from 'zustand';
import { createJSONStorage, persist } from 'zustand/middleware';

/** The values of this tab's forms and selections. They persist across a panel switch and a reload. */
export const useDrafts = create<Record<string, unknown>>()(
  persist(() => ({}), { name: 'heddle-console/v1/drafts', storage: createJSONStorage(() => sessionStorage) }),
);

export function getDraftKey(roomSecret: string, name: string): string {
  return `${roomSecret}/${name}`;
}
