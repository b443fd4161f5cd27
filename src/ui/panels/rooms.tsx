import { Download, RotateCcw, X } from 'lucide-react';
import { type ReactElement, useId, useState } from 'react';
import { formatBudgetFile, parseBudgetFile, SECRET_LENGTH_MIN } from '../../platform/browser/index.ts';
import { Button } from '../controls/button.tsx';
import { Chip, OutcomeMessage, Subsection } from '../controls/containers.tsx';
import { Form, TextField, useTextInput } from '../controls/fields.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { ActionsHeader, Table } from '../controls/tables.tsx';
import { type ActionOutcome, createErrorOutcome } from '../model/action-outcome.ts';
import { downloadJson } from '../model/download.ts';
import { DEFAULT_BUDGET_NAME, ROOM_PRESETS } from '../model/presets.ts';
import { createRoom, isConsoleRoom, openDefaultRoom, openRoom, parseSecret } from '../model/room.ts';
import { deleteRoomEntry, useRoomList } from '../model/room-list.ts';

export function RoomsPanel(): ReactElement {
  return (
    <>
      <RoomList />
      <Subsection
        title="Start a new room"
        subtitle="This tab leaves its present room and returns its units to the pool"
      >
        <div className="room-presets">
          {ROOM_PRESETS.map(({ title, description, budgets }) => (
            <button key={title} type="button" onClick={() => createRoom(title, budgets)}>
              <b>{title}</b> <span>{description}</span>
            </button>
          ))}
        </div>
        <div className="columns">
          <BudgetFileImport />
          <OpenRoomForm />
        </div>
      </Subsection>
    </>
  );
}

const OPENED_AT_FORMAT = new Intl.DateTimeFormat('en', {
  dateStyle: 'medium',
  timeStyle: 'short',
  hourCycle: 'h23',
});

/** Renders nothing in an application's room, or in a room without a playground. */
export function ResetPlaygroundButton({ label }: { label: string }): ReactElement | null {
  const session = useSession();
  const hasPlayground = useThrottledState(({ cluster }) => cluster.budgets.has(DEFAULT_BUDGET_NAME));
  if (!session.room.isDefault && !(isConsoleRoom(session.room) && hasPlayground)) return null;
  return (
    <Button
      isSmall
      icon={RotateCcw}
      title="Restore all units, the default lanes and every link"
      onClick={() => session.resetPlayground()}
    >
      {label}
    </Button>
  );
}

function RoomList(): ReactElement {
  const { room, stores } = useSession();
  const rooms = useRoomList((state) => state.rooms);
  const hasBudgets = useThrottledState(({ cluster }) => cluster.budgets.size > 0);
  const exportBudgetFile = (): void => {
    const budgets = [...stores.cluster.getState().budgets.values()].sort((left, right) =>
      left.name.localeCompare(right.name),
    );
    downloadJson(
      'budgets.json',
      formatBudgetFile(Object.fromEntries(budgets.map(({ name, spec }) => [name, spec]))),
    );
  };
  const actions = (
    <>
      <ResetPlaygroundButton label="Reset the playground" />
      {!room.isDefault && (
        <Button isSmall onClick={openDefaultRoom}>
          Go to own room
        </Button>
      )}
      <Button isSmall icon={Download} disabled={!hasBudgets} onClick={exportBudgetFile}>
        Export budget file
      </Button>
    </>
  );
  const headerCells = (
    <>
      <th>Room</th>
      <th className="optional-column">Last opened</th>
      <ActionsHeader />
    </>
  );
  return (
    <Subsection title="Rooms of this browser" actions={actions}>
      <Table label="Rooms" headerCells={headerCells}>
        {rooms.map(({ secret, name, openedAtMs }) => (
          <tr key={secret}>
            <th scope="row" className="wrap-text">
              {name}
            </th>
            <td className="optional-column">{OPENED_AT_FORMAT.format(openedAtMs)}</td>
            <td className="actions-cell">
              {secret === room.secret ? (
                <Chip severity="success">this room</Chip>
              ) : (
                <span className="row-actions">
                  <Button isSmall aria-label={`Open ${name}`} onClick={() => openRoom(secret)}>
                    Open
                  </Button>
                  <Button
                    isSmall
                    variant="tertiary"
                    icon={X}
                    aria-label={`Forget ${name}`}
                    title="Remove its secret from this list"
                    onClick={() => deleteRoomEntry(secret)}
                  />
                </span>
              )}
            </td>
          </tr>
        ))}
      </Table>
    </Subsection>
  );
}

function BudgetFileImport(): ReactElement {
  const inputId = useId();
  const [outcome, setOutcome] = useState<ActionOutcome>();
  const importBudgetFile = async (fileInput: HTMLInputElement): Promise<void> => {
    const file = fileInput.files?.[0];
    if (!file) return;
    try {
      createRoom(file.name, parseBudgetFile(await file.arrayBuffer()));
    } catch (error) {
      setOutcome({ isError: true, text: `${file.name}: ${createErrorOutcome(error).text}` });
    }
    // Clearing `value` makes the input fire `change` again if the user selects the same file after correcting
    // it.
    fileInput.value = '';
  };
  return (
    <div className="field">
      <label htmlFor={inputId}>From a budget file</label>
      <input
        id={inputId}
        type="file"
        accept=".json,application/json"
        onChange={(event) => importBudgetFile(event.target)}
      />
      <OutcomeMessage outcome={outcome} placeholder="JSON, in the form that “Export budget file” gives." />
    </div>
  );
}

function OpenRoomForm(): ReactElement {
  const linkInput = useTextInput('', 'rooms/link');
  const submitLink = (): void => {
    const secret = parseSecret(linkInput.text);
    if (secret) {
      linkInput.resetText();
      openRoom(secret, linkInput.text);
    } else
      linkInput.setError(
        `Paste a link with #room= in it, or a secret of ${SECRET_LENGTH_MIN} or more characters.`,
      );
  };
  return (
    <Form className="field" onSubmit={submitLink}>
      <TextField label="Or open a room by its link or secret" input={linkInput}>
        <Button type="submit">Open room</Button>
      </TextField>
      <p className="hint">
        The room opens on this page’s server, even if the link names another. In an application’s room, this
        tab takes no units until you start work.
      </p>
    </Form>
  );
}
