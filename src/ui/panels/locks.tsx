import type { ReactElement } from 'react';
import { Button } from '../controls/button.tsx';
import { Chip, EmptyState, OutcomeMessage, ScrollArea, Subsection } from '../controls/containers.tsx';
import { Form, TextField, useTextInput } from '../controls/fields.tsx';
import { MemberLabel } from '../controls/member-label.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { formatCount, formatDuration } from '../model/numbers.ts';
import { isArbiterConnected, selectDisplayedDecisions } from '../model/selectors.ts';
import type { Petition } from '../model/stores.ts';

export const NAME_LENGTH_MAX = 100;

export function LocksSection(): ReactElement {
  const { manualLocks } = useSession();
  const lockNames = useThrottledState((state) =>
    [
      ...new Set([
        ...state.decisions.petitions.keys(),
        ...(selectDisplayedDecisions(state)?.locks ?? []).map(({ name }) => name),
      ]),
    ].sort(),
  );
  const outcome = useThrottledState(({ decisions }) => decisions.lockOutcome);
  const name = useTextInput('settlement', 'lock/name');
  const acquireLock = (): void => {
    const value = name.parseValue();
    if (value) manualLocks.acquireLock(value);
  };
  return (
    <Subsection title="Locks" subtitle="First come, first served">
      <Form className="form-row" onSubmit={acquireLock}>
        <TextField label="Lock" input={name} maxLength={NAME_LENGTH_MAX} />
        <Button type="submit">Acquire</Button>
      </Form>
      <OutcomeMessage outcome={outcome} />
      {lockNames.length === 0 ? (
        <EmptyState>No lock is in use.</EmptyState>
      ) : (
        <ScrollArea label="Locks in use" className="item-list">
          {lockNames.map((lockName) => (
            <LockItem key={lockName} name={lockName} />
          ))}
        </ScrollArea>
      )}
    </Subsection>
  );
}

function LockItem({ name }: { name: string }): ReactElement {
  const { manualLocks } = useSession();
  const lock = useThrottledState((state) =>
    selectDisplayedDecisions(state)?.locks.find((candidate) => candidate.name === name),
  );
  const nowMs = useThrottledState((state) => selectDisplayedDecisions(state)?.nowMs ?? 0);
  const isConnected = useThrottledState(isArbiterConnected);
  const petition = useThrottledState(({ decisions }) => decisions.petitions.get(name));
  return (
    <article className="item" aria-label={`Lock ${name}`}>
      <div className="item-header">
        <b className="truncate">{name}</b>
        <Chip>grant {formatCount(lock?.grant ?? 0)}</Chip>
        {petition && (
          <Button isSmall onClick={() => manualLocks.releaseLock(name)}>
            {petition.isHeld ? 'Release' : 'Withdraw'}
          </Button>
        )}
      </div>
      <dl className="property-list">
        <dt>Holder</dt>
        <dd>
          {isConnected ? (
            lock?.holder ? (
              <MemberLabel id={lock.holder} />
            ) : (
              'nobody'
            )
          ) : (
            'unknown without the arbiter'
          )}
        </dd>
        {isConnected && lock?.holder && (
          <>
            <dt>Lease</dt>
            <dd>
              held {formatDuration(nowMs - lock.grantedAtMs)}; ends in{' '}
              {formatDuration(lock.expiresAtMs - nowMs)} unless renewed
            </dd>
          </>
        )}
        <dt>Queue</dt>
        <dd>
          {!lock?.queue.length && 'empty'}
          <ol className="member-list">
            {lock?.queue.map((id, index) => (
              // biome-ignore lint/suspicious/noArrayIndexKey: a member id can occur twice in `lock.queue`
              <li key={index}>
                {index + 1}. <MemberLabel id={id} />
              </li>
            ))}
          </ol>
        </dd>
      </dl>
      {petition?.isHeld && <PushValueForm name={name} petition={petition} />}
    </article>
  );
}

function PushValueForm({
  name,
  petition,
}: {
  name: string;
  petition: Petition & { isHeld: true };
}): ReactElement {
  const { manualLocks } = useSession();
  const valueInput = useTextInput(`written under grant ${petition.grant}`, `lock/${name}/${petition.grant}`);
  const pushValue = (): void => {
    manualLocks.setOutcome(undefined);
    const text = valueInput.parseValue();
    if (text) manualLocks.pushValue(name, text);
  };
  return (
    <Form className="stack" onSubmit={pushValue}>
      {petition.predecessor !== 'none' && (
        <p className="hint">
          The last holder {petition.predecessor} and left {JSON.stringify(petition.value) ?? 'nothing'}.
        </p>
      )}
      <TextField label="Value for the next holder" input={valueInput}>
        <Button type="submit">Push</Button>
      </TextField>
    </Form>
  );
}
