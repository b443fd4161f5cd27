import { createContext, useContext } from 'react';
import { useStore } from 'zustand';
import { useShallow } from 'zustand/react/shallow';
import type { ConsoleSession } from '../model/session.ts';
import type { ConsoleState } from '../model/stores.ts';

export const SessionContext = createContext<ConsoleSession | undefined>(undefined);

export function useSession(): ConsoleSession {
  const session = useContext(SessionContext);
  if (!session) throw new Error('useSession() was called outside a SessionContext provider.');
  return session;
}

/**
 * Selects from `throttledState` with shallow comparison. The result does not update while the tab is hidden.
 */
export function useThrottledState<Slice>(selector: (state: ConsoleState) => Slice): Slice {
  return useStore(useSession().throttledState, useShallow(selector));
}

/**
 * Selects from `liveState`, which also updates while the tab is hidden. For components that render no DOM.
 */
export function useLiveState<Slice>(selector: (state: ConsoleState) => Slice): Slice {
  return useStore(useSession().liveState, useShallow(selector));
}
