import { scaleTime } from 'd3-scale';
import { Download, Pause, Play } from 'lucide-react';
import type { ReactElement } from 'react';
import { Button } from '../controls/button.tsx';
import { EmptyState, ScrollArea, Subsection } from '../controls/containers.tsx';
import { SegmentedControl, Slider } from '../controls/fields.tsx';
import { MemberLabel } from '../controls/member-label.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { VirtualTable } from '../controls/tables.tsx';
import { useDraft } from '../controls/use-draft.ts';
import { getDisplayName } from '../model/display-identity.ts';
import { downloadJson } from '../model/download.ts';
import type { LogEntry, LogEntryKind } from '../model/event-log.ts';
import { computeStateIntervals } from '../model/history.ts';
import { formatDuration, formatTime } from '../model/numbers.ts';
import { selectDisplayedEntries } from '../model/selectors.ts';
import type { HistoryFrame } from '../model/stores.ts';
import { EntryIcon } from './events.tsx';

const KIND_LABELS: Record<LogEntryKind | 'all', string> = {
  all: 'All',
  partition: 'Partitions',
  member: 'Joins',
  transfer: 'Transfers',
  decision: 'Decisions',
};

/** An interval uses the fill pattern of the account that contains the member's units in that state. */
const ACCOUNT_BY_STATE = { alive: undefined, unresponsive: 'outOfReach', lost: 'stranded' };

/** The number of buckets per track. Each bucket displays at most one event marker. */
const MARKERS_MAX = 40;

export function TimelinePanel(): ReactElement {
  const session = useSession();
  const frames = useThrottledState(({ history }) => history.replay?.frames ?? history.frames);
  const replayIndex = useThrottledState(({ history }) => history.replay?.index);
  const allEntries = useThrottledState(selectDisplayedEntries);
  const [kind, setKind] = useDraft<keyof typeof KIND_LABELS>('timeline/kind', 'all');
  const [searchText, setSearchText] = useDraft('timeline/search', '');
  const query = searchText.trim().toLowerCase();
  const entries = allEntries.filter(
    (entry) =>
      (kind === 'all' || entry.kind === kind) &&
      (query === '' ||
        [entry.text, entry.type, ...entry.members.map(getDisplayName)].join().toLowerCase().includes(query)),
  );
  const frameIndex = replayIndex ?? frames.length - 1;

  const exportHistory = (): void => {
    const intervalsByMember = computeStateIntervals(frames);
    const members = [...intervalsByMember].map(([id, states]) => ({ id, name: getDisplayName(id), states }));
    const { replay, entries: liveEntries } = session.stores.history.getState();
    const events = replay?.entries ?? liveEntries;
    const history = { version: 1, seenBy: session.cluster.self, members, events };
    downloadJson('heddle-timeline.json', JSON.stringify(history, null, 2));
  };
  const isPaused = replayIndex !== undefined;
  const actions = (
    <>
      <Button
        isSmall
        icon={isPaused ? Play : Pause}
        onClick={() => (isPaused ? session.stopReplay() : session.startReplay())}
      >
        {isPaused ? 'Resume' : 'Pause'}
      </Button>
      <Button isSmall icon={Download} title="Export every event, whatever the filter" onClick={exportHistory}>
        Export timeline
      </Button>
    </>
  );
  const filterControls = (
    <>
      <SegmentedControl label="Kind of event" value={kind} options={KIND_LABELS} onChange={setKind} />
      <input
        className="small"
        type="search"
        aria-label="Filter events"
        placeholder="Member or word"
        value={searchText}
        onChange={(event) => setSearchText(event.target.value)}
      />
    </>
  );
  return (
    <>
      <Subsection
        title="Recent history"
        subtitle="Scrub back, and the mesh, books, lanes, decisions and events follow"
        actions={actions}
        className="history"
      >
        <Slider
          label="Moment"
          value={frameIndex}
          max={Math.max(1, frames.length - 1)}
          valueText={isPaused ? formatTime(frames[frameIndex]?.atMs ?? 0) : 'live'}
          onChange={(nextIndex) => session.seekReplay(nextIndex)}
        />
        <MemberTracks
          frames={frames}
          entries={entries}
          cursorMs={isPaused ? frames[frameIndex]?.atMs : undefined}
        />
      </Subsection>
      <Subsection title="Events" actions={filterControls}>
        {entries.length === 0 ? (
          <EmptyState>No event matches.</EmptyState>
        ) : (
          <EntryTable entries={entries.toReversed()} />
        )}
      </Subsection>
    </>
  );
}

function MemberTracks({
  frames,
  entries,
  cursorMs,
}: {
  frames: readonly HistoryFrame[];
  entries: LogEntry[];
  cursorMs: number | undefined;
}): ReactElement {
  const startMs = frames[0]?.atMs ?? 0;
  const endMs = Math.max(startMs + 1, frames.at(-1)?.atMs ?? 0);
  const timeScale = scaleTime([startMs, endMs], [0, 100]).clamp(true);
  const getPositionStyle = (atMs: number) => ({ left: `${timeScale(atMs)}%` });
  const recentEntries = entries.filter(({ atMs }) => atMs >= startMs);
  return (
    <>
      <ScrollArea label="A band for each member" className="member-tracks">
        {[...computeStateIntervals(frames)].map(([id, intervals]) => {
          const markerByBucket = new Map<number, LogEntry>();
          for (const entry of recentEntries.filter(({ members }) => members.includes(id))) {
            const bucketIndex = Math.round((timeScale(entry.atMs) * MARKERS_MAX) / 100);
            if (entry.kind !== 'transfer' || !markerByBucket.has(bucketIndex))
              markerByBucket.set(bucketIndex, entry);
          }
          const descriptions = intervals.map(
            ({ state, fromMs, toMs }) => `${state} for ${formatDuration(toMs - fromMs)}`,
          );
          return (
            <div key={id} className="track-row">
              <MemberLabel id={id} />
              <div className="track" role="img" aria-label={descriptions.join(', then ')}>
                {intervals.map(({ state, fromMs, toMs }, intervalIndex) => (
                  <span
                    key={fromMs}
                    className="state-interval"
                    data-account={ACCOUNT_BY_STATE[state]}
                    title={descriptions[intervalIndex]}
                    style={{ ...getPositionStyle(fromMs), width: `${timeScale(toMs) - timeScale(fromMs)}%` }}
                  >
                    {state !== 'alive' && <span>{formatDuration(toMs - fromMs)}</span>}
                  </span>
                ))}
                {[...markerByBucket.values()].map((entry) => (
                  <span
                    key={entry.id}
                    className="event-marker"
                    data-kind={entry.kind}
                    title={entry.text}
                    style={getPositionStyle(entry.atMs)}
                  />
                ))}
                {cursorMs !== undefined && (
                  <span className="replay-cursor" style={getPositionStyle(cursorMs)} />
                )}
              </div>
            </div>
          );
        })}
      </ScrollArea>
      <div className="track-axis" aria-hidden>
        <span>{formatTime(startMs)}</span>
        <ul className="legend">
          {(['alive', 'unresponsive', 'lost'] as const).map((state) => (
            <li key={state}>
              <span className="state-interval" data-account={ACCOUNT_BY_STATE[state]} /> {state}
            </li>
          ))}
          {(['partition', 'member', 'transfer', 'decision'] as const).map((kind) => (
            <li key={kind}>
              <span className="event-marker" data-kind={kind} /> {KIND_LABELS[kind].toLowerCase()}
            </li>
          ))}
        </ul>
        <span>{formatTime(endMs)}</span>
      </div>
    </>
  );
}

function EntryTable({ entries }: { entries: LogEntry[] }): ReactElement {
  const formatOptionalDuration = (durationMs: number | undefined): string =>
    durationMs === undefined ? '' : formatDuration(durationMs);
  return (
    <VirtualTable
      label="Events"
      className="event-table"
      rows={entries}
      getRowKey={({ id }) => id}
      headerCells={
        <>
          <th>Time</th>
          <th>What happened</th>
          <th className="optional-column">Event</th>
          <th className="numeric-cell optional-column">Outage</th>
          <th className="numeric-cell optional-column">Recovery</th>
        </>
      }
      renderCells={({ atMs, type, text, outageMs, recoveryMs }) => (
        <>
          <td>
            <time>{formatTime(atMs)}</time>
          </td>
          <td className="truncate" title={text}>
            <EntryIcon type={type} /> {text}
          </td>
          <td className="optional-column">
            <code>{type}</code>
          </td>
          <td className="numeric-cell optional-column">{formatOptionalDuration(outageMs)}</td>
          <td className="numeric-cell optional-column">{formatOptionalDuration(recoveryMs)}</td>
        </>
      )}
    />
  );
}
