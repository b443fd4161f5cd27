import { HeartPulse } from 'lucide-react';
import type { ReactElement } from 'react';
import { Button } from '../controls/button.tsx';
import { Chip, EmptyState, Subsection } from '../controls/containers.tsx';
import { Form, NumberField, TextField, useNumberInput, useTextInput } from '../controls/fields.tsx';
import { MemberLabel } from '../controls/member-label.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { createErrorOutcome } from '../model/action-outcome.ts';
import { formatDuration, formatQuantity, formatTime } from '../model/numbers.ts';
import { selectDisplayedCluster } from '../model/selectors.ts';
import { NAME_LENGTH_MAX } from './locks.tsx';

const PERIOD_MS_MIN = 100;
const PERIOD_MS_MAX = 86_400_000;

export function PulsesSection(): ReactElement {
  const { cluster, tabCoordinator } = useSession();
  const tabs = useThrottledState((state) => selectDisplayedCluster(state).tabs);
  const nameInput = useTextInput('sweep', 'pulse/name');
  const periodInput = useNumberInput(1_000, PERIOD_MS_MIN, PERIOD_MS_MAX, 'pulse/period');
  const startPulse = (): void => {
    const [name, everyMs] = [nameInput.parseValue(), periodInput.parseValue()];
    if (name === undefined || everyMs === undefined) return;
    try {
      tabCoordinator.pulses.startPulse(name, everyMs);
    } catch (error) {
      nameInput.setError(createErrorOutcome(error).text);
    }
  };
  const statusesByName = Map.groupBy(
    [...tabs].flatMap(([memberId, { pulses }]) => pulses.map((status) => ({ memberId, ...status }))),
    ({ name }) => name,
  );
  return (
    <Subsection title="Pulses" subtitle="One run each period, on one member">
      <Form className="form-row" onSubmit={startPulse}>
        <TextField label="Pulse" input={nameInput} maxLength={NAME_LENGTH_MAX} />
        <NumberField label="Period in ms" input={periodInput} />
        <Button type="submit">Start pulse</Button>
      </Form>
      {statusesByName.size === 0 && <EmptyState>No tab of this browser has started a pulse.</EmptyState>}
      {[...statusesByName].map(([name, statuses]) => {
        const latestRunAtMs = Math.max(...statuses.map(({ lastRunAtMs }) => lastRunAtMs));
        return (
          <article key={name} className="item" aria-label={`Pulse ${name}`}>
            <div className="item-header">
              <b className="truncate">{name}</b>
              <Chip>every {formatDuration(statuses[0]?.everyMs ?? 0)}</Chip>
              {statuses.some(({ memberId }) => memberId === cluster.self) && (
                <Button isSmall onClick={() => tabCoordinator.pulses.stopPulse(name)}>
                  Stop pulse
                </Button>
              )}
            </div>
            <ul className="member-list">
              {statuses.map(({ memberId, runCount, lastRunAtMs }) => (
                <li key={memberId}>
                  <MemberLabel id={memberId} /> {formatQuantity(runCount, 'run')}{' '}
                  {runCount > 0 && lastRunAtMs === latestRunAtMs && (
                    <Chip severity="success" icon={HeartPulse}>
                      ran it at {formatTime(lastRunAtMs)}
                    </Chip>
                  )}
                </li>
              ))}
            </ul>
            {latestRunAtMs === 0 && (
              <p className="hint">No run in this browser yet. A member elsewhere may own the pulse.</p>
            )}
          </article>
        );
      })}
    </Subsection>
  );
}
