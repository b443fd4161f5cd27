import { checkChoice, checkInteger, checkName, checkOptions, createArgumentError } from '../base/check.ts';
import { HeddleError } from '../base/errors.ts';
import { applyChange, type BudgetChange, type BudgetTerms, SCALAR_FIELDS } from './budget-terms.ts';
import {
  type BudgetSpec,
  type BudgetUpdate,
  DEFAULT_LEASE_MS,
  DURATION_MS_MAX,
  LEASE_MS_MIN,
} from './budget-types.ts';
import { CONSTRAINED_LANES_MAX, computeReserves } from './constraints.ts';
import { flattenLanes, isWithinLane, type LaneSpec, nestLanes, ROOT_LANE } from './lanes.ts';
import { getNextResetMs, PERIOD_MS_MAX, RESET_PERIODS } from './renewal.ts';

/** Validates each field of a spec, and converts it to its form in a `BudgetChange`, where null stands for a default. */
const FIELD_CHECKS: { [Field in keyof BudgetSpec]-?: (value: unknown) => BudgetChange[Field] } = {
  units: (value) => checkInteger('units', value, 1),
  renewAfterMs: (value) => checkInteger('renewAfterMs', value, 0, DURATION_MS_MAX),
  leaseMs: (value) =>
    value === Number.POSITIVE_INFINITY ? null : checkInteger('leaseMs', value, LEASE_MS_MIN, DURATION_MS_MAX),
  lanes: (value) => flattenLanes(value as LaneSpec),
  algorithm: (value) =>
    checkChoice('algorithm', value, ['sliding-window', 'token-bucket']) === 'token-bucket'
      ? 'token-bucket'
      : null,
  countFrom: (value) => (checkChoice('countFrom', value, ['end', 'start']) === 'start' ? 'start' : null),
  marginMs: (value) => checkInteger('marginMs', value, 0, DURATION_MS_MAX),
  burst: (value) => checkInteger('burst', value, 1),
  resetEvery: (value) => checkChoice('resetEvery', value, RESET_PERIODS),
  timeZone: (value) => checkName('timeZone', value),
  keyed: (value) => {
    if (typeof value !== 'boolean') throw createArgumentError('keyed', 'true or false', value);
    return value || null;
  },
};
const SPEC_FIELDS = Object.keys(FIELD_CHECKS) as (keyof BudgetSpec)[];
export const UPDATE_FIELDS = SPEC_FIELDS.filter((field) => field !== 'keyed');
const REQUIRED_FIELDS = ['units', 'leaseMs', 'lanes'];
const DEFAULT_TERMS: BudgetTerms = {
  units: 1,
  renewAfterMs: null,
  leaseMs: DEFAULT_LEASE_MS,
  lanes: [{ lane: 'default', weight: 1 }],
};

function checkFields(fields: BudgetUpdate & Pick<BudgetSpec, 'keyed'>, allowsNull: boolean): BudgetChange {
  const entries = SPEC_FIELDS.filter((field) => fields[field] !== undefined).map((field) => {
    const isRemoved = allowsNull && fields[field] === null && !REQUIRED_FIELDS.includes(field);
    return [field, isRemoved ? null : FIELD_CHECKS[field](fields[field])];
  });
  const change: BudgetChange = Object.fromEntries(entries);
  const { resetEvery, renewAfterMs } = change;
  if (resetEvery && typeof renewAfterMs === 'number') {
    const message = `resetEvery ("${resetEvery}") and renewAfterMs (${renewAfterMs}) exclude each other; remove one.`;
    throw new HeddleError('invalid-argument', message);
  }
  return resetEvery ? { ...change, renewAfterMs: PERIOD_MS_MAX[resetEvery] } : change;
}

/** Throws an error that names the invalid or contradictory fields of `spec`, if any. */
export function checkBudgetSpec(spec: BudgetSpec): BudgetTerms {
  checkOptions('A budget', spec, SPEC_FIELDS);
  FIELD_CHECKS.units(spec.units);
  const terms = applyChange(DEFAULT_TERMS, checkFields(spec, false));
  const errorMessage = findTermsError(terms);
  if (errorMessage) throw new HeddleError('invalid-argument', errorMessage);
  return terms;
}

/** Validates each field of `update`. The arbiter checks the resulting spec for contradictions. */
export function checkBudgetUpdate(update: BudgetUpdate): BudgetChange {
  checkOptions('update', update, UPDATE_FIELDS);
  const change = checkFields(update, true);
  if (Object.keys(change).length === 0)
    throw createArgumentError('update', `an object with one of ${UPDATE_FIELDS.join(', ')}`, update);
  return change;
}

/** Returns an error message that names the fields of `terms` that contradict each other, if any. */
export function findTermsError(terms: BudgetTerms): string | undefined {
  const { units, renewAfterMs, resetEvery, timeZone, burst = 0 } = terms;
  const actualWindow = resetEvery
    ? `resetEvery is "${resetEvery}"`
    : `renewAfterMs is ${renewAfterMs ?? 'absent'}`;
  for (const field of ['algorithm', 'burst', 'countFrom', 'marginMs'] as const) {
    const needsWindow = field === 'algorithm' || field === 'burst';
    if (terms[field] !== undefined && (!renewAfterMs || (needsWindow && resetEvery)))
      return `${field} (${terms[field]}) requires a positive renewAfterMs${needsWindow ? '' : ' or resetEvery'}, but ${actualWindow}.`;
  }
  if (timeZone && !resetEvery) return `timeZone ("${timeZone}") requires resetEvery.`;
  if (resetEvery && !globalThis.Temporal) return 'resetEvery requires Temporal, which this runtime lacks.';
  if (resetEvery && !Number.isFinite(getNextResetMs(terms, 0)))
    return `timeZone must be an IANA time zone, such as "America/Los_Angeles"; got "${timeZone}".`;
  if (burst > units) return `burst (${burst}) exceeds units (${units}).`;
  return findLaneLimitError(terms);
}

function findLaneLimitError(terms: BudgetTerms): string | undefined {
  const constrainedLanes = terms.lanes.filter(({ reserved, max }) => reserved ?? max);
  if (constrainedLanes.length > CONSTRAINED_LANES_MAX)
    return `${constrainedLanes.length} lanes have reserved or max; the maximum is ${CONSTRAINED_LANES_MAX}.`;
  const reserves = computeReserves(terms);
  for (const [owner, units] of reserves) {
    if (units >= 0) continue;
    return owner === ROOT_LANE
      ? `The sum of reserved (${terms.units - units}) exceeds units (${terms.units}).`
      : `The lanes within "${owner}" have reserved ${-units} units more than that lane itself.`;
  }
  for (const { lane, reserved = 0 } of constrainedLanes) {
    const limit = constrainedLanes.find(
      ({ lane: other, max = reserved }) => max < reserved && isWithinLane(lane, other),
    );
    if (limit)
      return `reserved (${reserved}) of lane "${lane}" exceeds max (${limit.max}) of lane "${limit.lane}".`;
  }
  const reservingLanes = constrainedLanes.filter(({ reserved }) => reserved);
  const starvedLane =
    reserves.get(ROOT_LANE) === 0 &&
    terms.lanes.find(({ lane }) =>
      reservingLanes.every((other) => !isWithinLane(lane, other.lane) && !isWithinLane(other.lane, lane)),
    );
  return starvedLane
    ? `The sum of reserved equals units (${terms.units}), which leaves none for lane "${starvedLane.lane}".`
    : undefined;
}

/** Converts `terms` to the public spec format, which omits the fields that have their defaults. */
export function getBudgetSpec(terms: BudgetTerms): BudgetSpec & { lanes: LaneSpec } {
  const values = {
    ...terms,
    renewAfterMs: terms.resetEvery ? undefined : (terms.renewAfterMs ?? undefined),
    leaseMs: terms.leaseMs === DEFAULT_LEASE_MS ? undefined : (terms.leaseMs ?? Number.POSITIVE_INFINITY),
  };
  const entries = SCALAR_FIELDS.flatMap((field) =>
    values[field] === undefined ? [] : [[field, values[field]]],
  );
  return { ...Object.fromEntries(entries), lanes: nestLanes(terms.lanes) };
}

/** Describes each field in which `declaredTerms` differ from `roomTerms`. */
export function describeDifferences(declaredTerms: BudgetTerms, roomTerms: BudgetTerms): string[] {
  const listValues = (terms: BudgetTerms): Map<string, unknown> => {
    const values = new Map<string, unknown>(SCALAR_FIELDS.map((field) => [field, terms[field] ?? undefined]));
    values.set('leaseMs', terms.leaseMs ?? Number.POSITIVE_INFINITY);
    if (terms.resetEvery) values.delete('renewAfterMs');
    for (const record of terms.lanes)
      for (const field of ['weight', 'reserved', 'max'] as const)
        if (record[field]) values.set(`The ${field} of lane "${record.lane}"`, record[field]);
    return values;
  };
  const [declaredValues, roomValues] = [listValues(declaredTerms), listValues(roomTerms)];
  return [...new Set([...declaredValues.keys(), ...roomValues.keys()])].flatMap((field) => {
    const [declaredValue = 'absent', roomValue = 'absent'] = [
      declaredValues.get(field),
      roomValues.get(field),
    ];
    return declaredValue === roomValue
      ? []
      : `${field} is ${roomValue} in the room, and ${declaredValue} here.`;
  });
}
