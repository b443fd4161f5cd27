import { Crown } from 'lucide-react';
import { type ReactElement, useState } from 'react';
import { Button } from '../controls/button.tsx';
import { Chip, EmptyState, Notice, OutcomeMessage, ScrollArea, Subsection } from '../controls/containers.tsx';
import { Form, NumberField, TextField, useNumberInput, useTextInput } from '../controls/fields.tsx';
import { getHueStyle, MemberLabel } from '../controls/member-label.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { type ActionOutcome, createErrorOutcome } from '../model/action-outcome.ts';
import { getDisplayName, getInitials } from '../model/display-identity.ts';
import { deleteMapEntry, setMapEntry } from '../model/immutable-map.ts';
import { formatCount, formatDuration, formatQuantity } from '../model/numbers.ts';
import { isArbiterConnected, selectDisplayedDecisions } from '../model/selectors.ts';
import { LocksSection, NAME_LENGTH_MAX } from './locks.tsx';
import { PulsesSection } from './pulses.tsx';

/** Above this slot count, only the per-member totals are rendered. */
const RENDERED_SLOTS_MAX = 256;
const SLOTS_MAX = 1_024;

export function DecisionsPanel(): ReactElement {
  const isConnected = useThrottledState(isArbiterConnected);
  return (
    <>
      {!isConnected && (
        <Notice severity="warning">
          <b>This tab cannot reach the arbiter.</b> Its locks, slots and leadership end with its lease, and
          what is shown here may be old. It can still spend its own units.
        </Notice>
      )}
      <div className="columns decisions">
        <LocksSection />
        <ElectionsSection />
        <SlotsSection />
        <MetersSection />
        <PulsesSection />
      </div>
    </>
  );
}

function SlotsSection(): ReactElement {
  const { stores } = useSession();
  const slotMaps = useThrottledState((state) => selectDisplayedDecisions(state)?.slots ?? []);
  const isConnected = useThrottledState(isArbiterConnected);
  const requestedCounts = useThrottledState(({ decisions }) => decisions.slotCounts);
  const countInput = useNumberInput(32, 1, SLOTS_MAX, 'slots/count');
  const requestSlots = (): void => {
    const value = countInput.parseValue();
    if (value !== undefined && !requestedCounts.includes(value))
      stores.decisions.setState({ slotCounts: [...requestedCounts, value] });
  };
  const slotCounts = [...new Set([...requestedCounts, ...slotMaps.map((slotMap) => slotMap.count)])].sort(
    (left, right) => left - right,
  );
  return (
    <Subsection title="Slots" subtitle="Divided evenly, one owner each">
      <Form className="form-row" onSubmit={requestSlots}>
        <NumberField label="Number of slots" input={countInput} />
        <Button type="submit">Take a share</Button>
      </Form>
      {slotCounts.length === 0 && <EmptyState>No member has asked for slots.</EmptyState>}
      {slotCounts.map((slotCount) => {
        const reportedOwners = slotMaps.find((slotMap) => slotMap.count === slotCount)?.owners ?? [];
        const owners = isConnected ? reportedOwners : reportedOwners.map(() => null);
        const ownedCountByMember = new Map<string, number>();
        for (const owner of owners)
          if (owner) ownedCountByMember.set(owner, (ownedCountByMember.get(owner) ?? 0) + 1);
        return (
          <article key={slotCount} className="item" aria-label={formatQuantity(slotCount, 'slot')}>
            <div className="item-header">
              <b>{formatQuantity(slotCount, 'slot')}</b>
              {requestedCounts.includes(slotCount) && (
                <Button
                  isSmall
                  onClick={() =>
                    stores.decisions.setState({
                      slotCounts: requestedCounts.filter((otherCount) => otherCount !== slotCount),
                    })
                  }
                >
                  Give back
                </Button>
              )}
            </div>
            {slotCount <= RENDERED_SLOTS_MAX && <SlotMap owners={owners} />}
            <ul className="member-list">
              {[...ownedCountByMember].map(([id, ownedCount]) => (
                <li key={id}>
                  <MemberLabel id={id} /> {formatQuantity(ownedCount, 'slot')}
                </li>
              ))}
            </ul>
          </article>
        );
      })}
    </Subsection>
  );
}

function SlotMap({ owners }: { owners: (string | null)[] }): ReactElement {
  const slots = owners.map((owner, slot) => ({
    owner,
    slot,
    initials: owner === null ? undefined : getInitials(getDisplayName(owner)),
  }));
  return (
    <div className="slot-map" role="img" aria-label="Which member owns each slot">
      {slots.map(({ owner, slot, initials }) => (
        <span
          key={slot}
          className={owner ? 'avatar' : undefined}
          style={owner ? getHueStyle(owner) : undefined}
          data-initials={initials}
          title={`Slot ${slot}: ${owner ? getDisplayName(owner) : 'no owner'}`}
        />
      ))}
    </div>
  );
}

function MetersSection(): ReactElement {
  const { cluster } = useSession();
  const meters = useThrottledState((state) => selectDisplayedDecisions(state)?.meters ?? []);
  const keyInput = useTextInput('customer:7', 'meter/key');
  const amountInput = useNumberInput(1, 1, undefined, 'meter/amount');
  const limitInput = useNumberInput(10, 1, undefined, 'meter/limit');
  const secondsInput = useNumberInput(60, 1, 86_400, 'meter/seconds');
  const [outcome, setOutcome] = useState<ActionOutcome>();
  const incrementMeter = async (): Promise<void> => {
    const [key, amount, limit, windowSeconds] = [
      keyInput.parseValue(),
      amountInput.parseValue(),
      limitInput.parseValue(),
      secondsInput.parseValue(),
    ];
    setOutcome(undefined);
    if (!key || !amount || !limit || !windowSeconds) return;
    setOutcome({ isError: false, text: 'Waiting for the arbiter.' });
    try {
      const { used: usedAmount, allowed: isAllowed } = await cluster.meter(key, amount, {
        windowMs: windowSeconds * 1_000,
        limit,
      });
      const text = `${isAllowed ? 'Allowed' : 'Refused'}: ${formatCount(usedAmount)} of ${formatCount(limit)} used.`;
      setOutcome({ isError: !isAllowed, text });
    } catch (error) {
      setOutcome(createErrorOutcome(error));
    }
  };
  return (
    <Subsection title="Meters" subtitle="One count for the whole room">
      <Form className="form-row" onSubmit={incrementMeter}>
        <TextField label="Key" input={keyInput} maxLength={NAME_LENGTH_MAX} />
        <NumberField label="Amount" input={amountInput} />
        <NumberField label="Limit" input={limitInput} />
        <NumberField label="Seconds" input={secondsInput} />
        <Button type="submit" data-repeatable>
          Count
        </Button>
      </Form>
      <OutcomeMessage outcome={outcome} />
      {meters.length === 0 && <EmptyState>No meter has counted anything.</EmptyState>}
      {meters.length > 0 && (
        <ScrollArea label="Meter readings" className="item-list">
          {meters.map((meter) => (
            <article
              key={`${meter.key} ${meter.windowMs}`}
              className="item"
              aria-label={`Meter ${meter.key}`}
            >
              <div className="item-header">
                <b className="truncate">{meter.key}</b>
                <span>
                  {formatCount(meter.used)}
                  {meter.limit !== null && ` of ${formatCount(meter.limit)}`} in{' '}
                  {formatDuration(meter.windowMs)}
                </span>
              </div>
              {meter.limit !== null && <progress aria-label="Used" value={meter.used} max={meter.limit} />}
            </article>
          ))}
        </ScrollArea>
      )}
    </Subsection>
  );
}

function ElectionsSection(): ReactElement {
  const { stores } = useSession();
  const elections = useThrottledState((state) => selectDisplayedDecisions(state)?.elections ?? []);
  const isConnected = useThrottledState(isArbiterConnected);
  const candidacies = useThrottledState(({ decisions }) => decisions.candidacies);
  const nameInput = useTextInput('socket', 'election/name');
  const votes = useNumberInput(1, 0, undefined, 'election/votes');
  const quorum = useNumberInput(1, 1, 128, 'election/quorum');
  const startCandidacy = (): void => {
    const [election, localVotes, quorumSize] = [
      nameInput.parseValue(),
      votes.parseValue(),
      quorum.parseValue(),
    ];
    if (election === undefined || localVotes === undefined || quorumSize === undefined) return;
    if (candidacies.has(election)) nameInput.setError('This tab already stands there. Resign first.');
    else
      stores.decisions.setState({
        candidacies: setMapEntry(candidacies, election, { votes: localVotes, quorum: quorumSize }),
      });
  };
  const electionNames = [
    ...new Set([...candidacies.keys(), ...elections.map((election) => election.name)]),
  ].sort();
  return (
    <Subsection title="Elections" subtitle="The most votes lead, given a quorum">
      <Form className="form-row" onSubmit={startCandidacy}>
        <TextField label="Election" input={nameInput} maxLength={NAME_LENGTH_MAX} />
        <NumberField label="Votes" input={votes} />
        <NumberField label="Quorum" input={quorum} />
        <Button type="submit">Stand</Button>
      </Form>
      {electionNames.length === 0 && <EmptyState>Nobody is standing for election.</EmptyState>}
      {electionNames.map((electionName) => {
        const {
          leader = null,
          term = 0,
          quorum: quorumSize = 1,
          voters = [],
        } = elections.find((election) => election.name === electionName) ?? {};
        return (
          <article key={electionName} className="item" aria-label={`Election ${electionName}`}>
            <div className="item-header">
              <b className="truncate">{electionName}</b>
              <Chip severity={voters.length >= quorumSize ? 'success' : 'warning'}>
                {formatQuantity(voters.length, 'voter')}, quorum {quorumSize}
              </Chip>
              {candidacies.has(electionName) && (
                <Button
                  isSmall
                  onClick={() =>
                    stores.decisions.setState({ candidacies: deleteMapEntry(candidacies, electionName) })
                  }
                >
                  Resign
                </Button>
              )}
            </div>
            <ul className="member-list">
              {voters.map(({ member, votes: voteCount }) => (
                <li key={member}>
                  <MemberLabel id={member} /> {formatQuantity(voteCount, 'vote')}{' '}
                  {isConnected && member === leader && (
                    <Chip severity="success" icon={Crown}>
                      leads, term {term}
                    </Chip>
                  )}
                </li>
              ))}
              {isConnected && leader === null && <li>No leader</li>}
              {!isConnected && <li>The leader is unknown without the arbiter</li>}
            </ul>
          </article>
        );
      })}
    </Subsection>
  );
}
