import * as v from 'valibot';
import type { PathBalance, Row } from '../../ledger/row.ts';
import type { Edge } from '../../ledger/topology.ts';
import {
  addSaturating,
  computeEdgeKey,
  type EdgeCharges,
  EdgeChargesSchema,
  LANE_REPORTS_MAX,
  type LaneChargesReport,
  LaneChargesReportSchema,
  type LaneTotals,
} from '../../protocol/lane-charges.ts';
import type { LaneTree } from './lane-tree.ts';

export const LaneChargesRecordSchema = v.object({
  earlierEdges: EdgeChargesSchema,
  reports: v.array(LaneChargesReportSchema),
});
type LaneChargesRecord = v.InferOutput<typeof LaneChargesRecordSchema>;

/** The charges of each lane in earlier generations. The member's and the arbiter's figures are both lower bounds. */
export class LaneCharges {
  /** The reports that the arbiter has not acknowledged, oldest first. */
  pendingReports: LaneChargesReport[] = [];
  /** The arbiter's latest totals. They apply once the account has reached their generation. */
  totals: LaneTotals | undefined;
  private earlierUnitsByKey = new Map<number, number>();
  /** The entries of `earlierUnitsByKey`, cached because every commit stores them. */
  private earlierEdges: EdgeCharges = [];
  private readonly lanes: LaneTree;

  constructor(lanes: LaneTree) {
    this.lanes = lanes;
  }

  /** The charges through `edge` in all generations. */
  sumEdgeCharges({ id, spent }: Edge): number {
    return this.earlierEdges.length > 0
      ? addSaturating(spent, this.earlierUnitsByKey.get(computeEdgeKey(id)) ?? 0)
      : spent;
  }

  /** Describes the ledger of `row`. Returns undefined if no lane has charges. */
  createReport(generationId: number, row: Row): LaneChargesReport | undefined {
    const ownUnitsByEdge = new Map<Edge, number>();
    for (const balance of row.balancesByPath.values())
      for (let node = balance; node.edge; node = node.parent as PathBalance)
        ownUnitsByEdge.set(node.edge, addSaturating(ownUnitsByEdge.get(node.edge) ?? 0, balance.spent));
    const edges: LaneChargesReport['edges'] = [];
    for (const { edge } of this.lanes.lanesByName.values()) {
      if (this.sumEdgeCharges(edge) === 0) continue;
      const key = computeEdgeKey(edge.id);
      const earlierUnits = this.earlierUnitsByKey.get(key) ?? 0;
      edges.push([key, ownUnitsByEdge.get(edge) ?? 0, addSaturating(edge.spent, 0), earlierUnits]);
    }
    return edges.length > 0 ? { generationId, edges } : undefined;
  }

  /** Call before the lanes move from the ledger of `row` to that of `nextGenerationId`. */
  closeGeneration(generationId: number, row: Row, nextGenerationId: number): void {
    const report = this.createReport(generationId, row);
    // One report of a request is reserved for the current generation.
    if (report) this.pendingReports = [...this.pendingReports, report].slice(1 - LANE_REPORTS_MAX);
    // A revoked member can restart in the same generation, whose rows it then receives again.
    if (nextGenerationId === generationId) return;
    this.setEarlierEdges(
      report?.edges.map(([key, , units, earlierUnits]) => [key, addSaturating(units, earlierUnits)]) ?? [],
    );
    this.mergeTotals(this.totals, nextGenerationId);
  }

  acknowledgeReports(reports: readonly LaneChargesReport[]): void {
    this.pendingReports = this.pendingReports.filter((report) => !reports.includes(report));
  }

  /** `generationId` is that of the account. */
  mergeTotals(totals: LaneTotals | undefined, generationId: number): void {
    if (!totals) return;
    this.totals = totals;
    if (totals.generationId > generationId) return;
    const unitsByKey = this.earlierUnitsByKey;
    for (const [key, units] of totals.edges) unitsByKey.set(key, Math.max(units, unitsByKey.get(key) ?? 0));
    this.earlierEdges = [...unitsByKey];
  }

  /** Returns undefined if there is nothing to store. */
  createRecord(): LaneChargesRecord | undefined {
    const { earlierEdges, pendingReports: reports } = this;
    return earlierEdges.length + reports.length > 0 ? { earlierEdges, reports } : undefined;
  }

  restoreRecord({ earlierEdges, reports }: LaneChargesRecord): void {
    this.setEarlierEdges(earlierEdges);
    this.pendingReports = reports;
  }

  private setEarlierEdges(edges: EdgeCharges): void {
    this.earlierEdges = edges;
    this.earlierUnitsByKey = new Map(edges);
  }
}
