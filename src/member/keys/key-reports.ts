import type { Clock } from '../../base/clock.ts';
import { isExactGrant, KEY_BATCH_MAX, type KeyReport, type KeyResult } from '../../protocol/key-exchange.ts';
import type { KeyLane, KeyState } from './key-state.ts';
import type { KeyTable } from './key-table.ts';

/** Keeps a request within one message, even if each character of its keys is escaped. A lane report counts as 16. */
const BATCH_LENGTH_MAX = 128 * 1024;

/** The only lane of a key, to which the arbiter granted exactly its demand. */
interface ExactGrant {
  state: KeyState;
  lane: KeyLane;
  units: number;
}

/** Puts last the reports whose one lane equals that of the first plain demand, with one array, for `packRows`. */
function groupEqualDemands(reports: KeyReport[]): KeyReport[] {
  const otherReports: KeyReport[] = [];
  const equalReports: KeyReport[] = [];
  const demandLanes = reports.find((report) => report[1][0]?.[2] === 0 && isExactGrant(report, 1))?.[1];
  const isEqualField = (field: unknown, index: number): boolean => field === demandLanes?.[0]?.[index];
  for (const report of reports) {
    const isEqual = demandLanes?.length === 1 && report[1].length === 1 && report[1][0]?.every(isEqualField);
    if (isEqual) report[1] = demandLanes;
    (isEqual ? equalReports : otherReports).push(report);
  }
  return otherReports.concat(equalReports);
}

/** Builds each `sync-keys` request from the changed keys of `table`. */
export class KeyReporter {
  /** Those of the last reply. */
  private exactGrants: ExactGrant[] = [];
  /** Those that the request in flight charges without a report. */
  private spentGrants: ExactGrant[] = [];
  private readonly table: KeyTable;
  private readonly clock: Clock;

  constructor(table: KeyTable, clock: Clock) {
    this.table = table;
    this.clock = clock;
  }

  /** Reports the next batch of changed keys. Without `includesDemand`, they request nothing. */
  collectReports(
    spareUnitsMax: number,
    includesDemand: boolean,
  ): { reports: KeyReport[]; spentAgeMs: number | null } {
    const { table } = this;
    const nowMs = this.clock.now();
    const reports: KeyReport[] = [];
    const [spentGrants, openGrants] = this.partitionGrants();
    let batchLength = 0;
    let chargedAtMs = Number.NEGATIVE_INFINITY;
    for (const { state } of spentGrants) state.isChanged = false;
    table.removeChangedStates((state) => {
      if (reports.length >= KEY_BATCH_MAX || batchLength >= BATCH_LENGTH_MAX) return false;
      reports.push(state.createReport(spareUnitsMax, includesDemand, nowMs));
      batchLength += state.key.length;
      for (const lane of state.lanes) batchLength += lane.name.length + 16;
      return true;
    });
    // The arbiter would also charge an open grant that did not fit in the batch.
    const isChargeable = spentGrants.length > 0 && openGrants.every(({ state }) => state.isInFlight);
    this.spentGrants = isChargeable ? spentGrants : [];
    for (const { state, lane } of spentGrants) {
      if (!isChargeable) table.markChanged(state, true);
      else lane.chargedUnits = lane.startedUnits = 0;
      chargedAtMs = Math.max(chargedAtMs, lane.chargedAtMs);
    }
    return {
      reports: groupEqualDemands(reports),
      spentAgeMs: isChargeable ? Math.max(0, Math.floor(nowMs - chargedAtMs)) : null,
    };
  }

  recordResult(state: KeyState, report: KeyReport, result: KeyResult): void {
    if (isExactGrant(report, result))
      this.exactGrants.push({ state, lane: state.lanes[0] as KeyLane, units: result as number });
  }

  /** Takes back the charges, pauses and resumes of a request that the arbiter did not apply. */
  restoreRequest(reports: KeyReport[]): void {
    const { table } = this;
    const nowMs = this.clock.now();
    for (const { state, lane, units } of this.spentGrants.splice(0))
      table.getState(state.key).getLane(lane.name).addCharge(units, nowMs);
    for (const report of reports) table.getState(report[0]).restoreReport(report, nowMs);
  }

  /** A grant is spent if its report would only turn it into a charge. Both lists are empty if that saves no report. */
  private partitionGrants(): [spentGrants: ExactGrant[], openGrants: ExactGrant[]] {
    const spentGrants: ExactGrant[] = [];
    const openGrants: ExactGrant[] = [];
    for (const grant of this.exactGrants)
      (grant.state.hasOnlyCharge(grant.units) ? spentGrants : openGrants).push(grant);
    this.exactGrants = [];
    const unchangedGrants = openGrants.filter(({ state }) => !state.isChanged);
    if (spentGrants.length <= unchangedGrants.length) return [[], []];
    for (const { state } of unchangedGrants) this.table.markChanged(this.table.getState(state.key), false);
    return [spentGrants, openGrants];
  }
}
