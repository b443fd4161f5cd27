import { create } from 'zustand';
import { persist } from 'zustand/middleware';

export type GuideStep = 'advertise' | 'reserve' | 'heal';
export type Theme = 'system' | 'light' | 'dark';

interface Preferences {
  theme: Theme;
  guideHidden: boolean;
  stepsDone: Partial<Record<GuideStep, true>>;
}

const STORAGE_KEY = 'heddle-console/preferences';

/** Preferences persisted in `localStorage` under STORAGE_KEY, and shared by all tabs of this browser. */
export const usePreferences = create<Preferences>()(
  persist((): Preferences => ({ theme: 'system', guideHidden: false, stepsDone: {} }), {
    name: STORAGE_KEY,
    version: 1,
  }),
);

export function syncPreferencesAcrossTabs(): void {
  addEventListener('storage', ({ key }) => {
    if (key === STORAGE_KEY) usePreferences.persist.rehydrate();
  });
}

export function completeGuideStep(step: GuideStep): void {
  const { stepsDone } = usePreferences.getState();
  if (!stepsDone[step]) usePreferences.setState({ stepsDone: { ...stepsDone, [step]: true } });
}
