import {
  ArrowLeftRight,
  CircleCheck,
  CircleX,
  Cloud,
  CloudOff,
  Crown,
  Grid3x3,
  LifeBuoy,
  Lock,
  LockOpen,
  type LucideIcon,
  Pause,
  Pencil,
  Play,
  RotateCcw,
  SlidersHorizontal,
  Trash2,
  TriangleAlert,
  UserMinus,
  UserPlus,
} from 'lucide-react';
import { memo, type ReactElement } from 'react';
import { Card, EmptyState, ScrollArea, type Severity } from '../controls/containers.tsx';
import { useThrottledState } from '../controls/session-context.ts';
import type { LogEntry } from '../model/event-log.ts';
import { formatTime } from '../model/numbers.ts';
import { selectDisplayedEntries } from '../model/selectors.ts';

const LATEST_ENTRY_COUNT = 20;

const ICON_AND_SEVERITY_BY_TYPE: Record<LogEntry['type'], [LucideIcon, Severity]> = {
  PeerJoined: [UserPlus, 'neutral'],
  PeerLeft: [UserMinus, 'neutral'],
  PeerMoved: [UserMinus, 'neutral'],
  PeerUnresponsive: [TriangleAlert, 'warning'],
  PeerLost: [CircleX, 'error'],
  PeerRecovered: [CircleCheck, 'success'],
  UnitsRecovered: [LifeBuoy, 'success'],
  LeaseExpired: [TriangleAlert, 'warning'],
  UnitsReclaimed: [LifeBuoy, 'success'],
  WorkerRestarted: [RotateCcw, 'warning'],
  Transfer: [ArrowLeftRight, 'neutral'],
  BudgetChanged: [Pencil, 'neutral'],
  EditSettled: [Pencil, 'neutral'],
  BudgetPaused: [Pause, 'warning'],
  BudgetResumed: [Play, 'success'],
  BudgetDeleted: [Trash2, 'warning'],
  ServerLost: [CloudOff, 'warning'],
  ServerRestored: [Cloud, 'success'],
  LinkShaped: [SlidersHorizontal, 'neutral'],
  LockGranted: [Lock, 'neutral'],
  LockFreed: [LockOpen, 'neutral'],
  LeaderChanged: [Crown, 'neutral'],
  SlotsMoved: [Grid3x3, 'neutral'],
};

export const EntryIcon = memo(function EntryIcon({ type }: Pick<LogEntry, 'type'>): ReactElement {
  const [Icon, severity] = ICON_AND_SEVERITY_BY_TYPE[type];
  return <Icon className="entry-icon" data-severity={severity} aria-hidden />;
});

export function LatestEvents(): ReactElement {
  const entries = useThrottledState((state) =>
    selectDisplayedEntries(state).slice(-LATEST_ENTRY_COUNT).reverse(),
  );
  return (
    <Card title="Latest events" className="events">
      <ScrollArea label="Event log">
        {entries.length === 0 && <EmptyState>Joins, transfers and partitions will show here.</EmptyState>}
        <ol>
          {entries.map(({ id, type, text, atMs }) => (
            <li key={id} title={type}>
              <EntryIcon type={type} />
              <span>{text}</span>
              <time>{formatTime(atMs)}</time>
            </li>
          ))}
        </ol>
      </ScrollArea>
    </Card>
  );
}
