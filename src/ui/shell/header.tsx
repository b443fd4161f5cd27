import { BookOpen, Cloud, CloudOff, DoorOpen, Laptop, LogOut, Moon, Sun, SunMoon } from 'lucide-react';
import { type ReactElement, useState } from 'react';
import { Button } from '../controls/button.tsx';
import { Chip } from '../controls/containers.tsx';
import { InviteButton, OpenTabButton } from '../controls/invite.tsx';
import { MemberLabel } from '../controls/member-label.tsx';
import { NameOptions } from '../controls/pickers.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { type Theme, usePreferences } from '../model/preferences.ts';
import { isObserver } from '../model/selectors.ts';
import { Logo } from './screens.tsx';

export function Header(): ReactElement {
  const { cluster, room } = useSession();
  const isOnlyMember = useThrottledState(({ cluster }) => cluster.snapshot.peers.length === 0);
  return (
    <header className="header">
      <h1>
        <Logo /> Heddle
      </h1>
      <div className="header-room">
        <span className="room-name" title={`Room: ${room.name}`}>
          <DoorOpen aria-hidden />
          <span className="truncate">{room.name}</span>
        </span>
        <BudgetPicker />
        <ConnectionStatus />
      </div>
      <div className="header-self">
        <MemberLabel id={cluster.self} />
      </div>
      <div className="header-actions">
        {/* If `isOnlyMember` is true, the Mesh panel renders these two buttons instead. */}
        {!isOnlyMember && <OpenTabButton />}
        {!isOnlyMember && <InviteButton />}
        <GuideButton />
        <ThemeButton />
        <LeaveButton />
      </div>
    </header>
  );
}

function BudgetPicker(): ReactElement | null {
  const session = useSession();
  const budgetNames = useThrottledState(({ cluster }) => [...cluster.budgets.keys()].sort());
  const selectedBudgetName = useThrottledState(({ view }) => view.selectedBudgetName);
  if (selectedBudgetName === undefined) return null;
  return (
    <label className="budget-picker">
      <span>Budget</span>
      <select
        aria-label="Budget"
        value={selectedBudgetName}
        onChange={(event) => session.selectBudget(event.target.value)}
      >
        <NameOptions names={budgetNames} />
      </select>
    </label>
  );
}

function ConnectionStatus(): ReactElement {
  const { kind, state, isOffline, isServerUnreachable } = useThrottledState(({ cluster }) => ({
    kind: cluster.snapshot.rendezvous.kind,
    state: cluster.snapshot.rendezvous.state,
    isOffline: cluster.snapshot.shape.offline,
    isServerUnreachable: cluster.isServerUnreachable,
  }));
  if (isOffline)
    return (
      <Chip severity="warning" icon={CloudOff}>
        This tab is cut off
      </Chip>
    );
  if (kind === 'local') return <Chip icon={Laptop}>This browser only</Chip>;
  if (state === 'open')
    return (
      <Chip severity="success" icon={Cloud}>
        Server connected
      </Chip>
    );
  if (state === 'connecting' && !isServerUnreachable) return <Chip icon={Cloud}>Connecting</Chip>;
  return (
    <Chip severity="warning" icon={CloudOff}>
      No server
    </Chip>
  );
}

function GuideButton(): ReactElement | null {
  const guideHidden = usePreferences((preferences) => preferences.guideHidden);
  const isObserving = useThrottledState(isObserver);
  if (!guideHidden || isObserving) return null;
  return (
    <Button
      variant="tertiary"
      icon={BookOpen}
      aria-label="Show the guide"
      title="Show the guide"
      onClick={() => usePreferences.setState({ guideHidden: false, stepsDone: {} })}
    />
  );
}

const THEME_OPTIONS = {
  system: { icon: SunMoon, nextTheme: 'dark' },
  dark: { icon: Moon, nextTheme: 'light' },
  light: { icon: Sun, nextTheme: 'system' },
} as const satisfies Record<Theme, unknown>;

function ThemeButton(): ReactElement {
  const theme = usePreferences((preferences) => preferences.theme);
  const { icon, nextTheme } = THEME_OPTIONS[theme];
  const label = `Theme: ${theme}. Switch to ${nextTheme}`;
  return (
    <Button
      variant="tertiary"
      icon={icon}
      aria-label={label}
      title={label}
      data-repeatable
      onClick={() => usePreferences.setState({ theme: nextTheme })}
    />
  );
}

function LeaveButton(): ReactElement {
  const session = useSession();
  const [isLeaving, setIsLeaving] = useState(false);
  const leaveRoom = (): void => {
    setIsLeaving(true);
    session.leaveRoom();
  };
  return (
    <Button
      variant="tertiary"
      icon={LogOut}
      disabled={isLeaving}
      title="Return this tab’s units to the pool, and leave"
      onClick={leaveRoom}
    >
      <span className="button-text">{isLeaving ? 'Leaving' : 'Leave'}</span>
    </Button>
  );
}
