import { StrictMode } from 'react';
import { createRoot, type Root } from 'react-dom/client';
import { createErrorOutcome } from './model/action-outcome.ts';
import { syncPreferencesAcrossTabs, usePreferences } from './model/preferences.ts';
import { resolveRoom } from './model/room.ts';
import { syncRoomListAcrossTabs } from './model/room-list.ts';
import { App } from './shell/app.tsx';
import { discardRepeatedActivations, retainFocusOnRemoval } from './shell/input-guards.ts';
import { ErrorScreen } from './shell/screens.tsx';
import './styles/base.css';
import './styles/controls.css';
import './styles/containers.css';
import './styles/shell.css';
import './styles/mesh.css';
import './styles/balances.css';
import './styles/sidebar.css';
import './styles/details.css';
import './styles/decisions.css';
import './styles/timeline.css';
import './styles/operations.css';

const root: Root = createRoot(document.getElementById('root') as HTMLElement, {
  onUncaughtError(error) {
    console.error(error);
    root.render(<ErrorScreen error={{ message: createErrorOutcome(error).text }} />);
  },
});

async function renderRoom(): Promise<void> {
  const screen = await resolveRoom().then(
    (room) => <App key={room.secret} room={room} />,
    (error: Error) => <ErrorScreen error={error} />,
  );
  root.render(<StrictMode>{screen}</StrictMode>);
}

function applyTheme(): void {
  document.documentElement.dataset.theme = usePreferences.getState().theme;
}

applyTheme();
usePreferences.subscribe(applyTheme);
syncPreferencesAcrossTabs();
syncRoomListAcrossTabs();
discardRepeatedActivations();
retainFocusOnRemoval();
addEventListener('hashchange', renderRoom);
// A page restored from the back-forward cache has already disconnected on `pagehide`, so it must reload.
addEventListener('pageshow', ({ persisted }) => persisted && location.reload());
renderRoom();
