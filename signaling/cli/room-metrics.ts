import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import { Counter, Gauge, Registry } from '@prometheus-io/client';
import type { BudgetSnapshot, LaneFigures } from '../../src/protocol/budget-types.ts';
import type { Budget, Cluster } from '../../src/protocol/client-types.ts';
import { getRequestPath } from '../routes.ts';

/** Bounds on label values for each budget. Its own series count all of its lanes and members. */
const LANES_MAX = 32;
const MEMBERS_MAX = 32;

type Labels = Record<string, string>;
type MetricName = keyof typeof METRICS;

/** The help text of each metric. A name that ends in `_total` is a counter. */
const METRICS = {
  room_connected: '1 if this peer is connected to the arbiter.',
  room_members: 'The other members that this peer knows, by state.',
  budget_limit_units: 'The units of the spec.',
  budget_used_units: 'The units that are earmarked or charged, and have not renewed.',
  budget_units: 'The units by state.',
  budget_charged_units_total: 'All units ever charged.',
  budget_reclaimed_units_total: 'The units that returned from expired leases.',
  budget_overdraft_units: 'The charges above their reservations that are not yet repaid.',
  budget_pause_seconds: 'The remaining time of a pause, or 0.',
  budget_queue_length: 'The waiting calls of all members.',
  budget_wait_seconds: 'The age of the oldest waiting call.',
  budget_keys: 'The keys of a keyed budget that are in use.',
  key_used_units: 'The held and unrenewed units of one of the busiest keys.',
  key_waiting_units: 'The cost of the calls that wait for one of the busiest keys.',
  lane_charged_units_total: 'The units charged in the lane since its weight last changed.',
  lane_queue_length: 'The waiting calls of all members in the lane.',
  lane_wait_seconds: 'The age of the oldest waiting call in the lane.',
  member_used_units:
    'The units that the member has earmarked or charged, excluding those that it has returned to the pool.',
  member_queue_length: 'The waiting calls of the member.',
  member_wait_seconds: 'The age of the oldest waiting call of the member.',
};

function sumUsedUnits({
  earmarked,
  renewing,
  spent,
  inDoubt,
}: BudgetSnapshot['members'][number] | BudgetSnapshot['books']): number {
  return earmarked + renewing + spent + inDoubt;
}

/** Renders the room as this member sees it. Each call uses a new registry, so that departed members leave no series. */
export function renderRoomMetrics(cluster: Cluster, snapshots: readonly BudgetSnapshot[]): Promise<string> {
  const registry = new Registry();
  const recordValue = (shortName: MetricName, labels: Labels, value: number): void => {
    const name = `heddle_${shortName}`;
    const options = {
      name,
      help: METRICS[shortName],
      labelNames: Object.keys(labels),
      registers: [registry],
    };
    const metric =
      registry.getSingleMetric(name) ?? (name.endsWith('_total') ? new Counter(options) : new Gauge(options));
    (metric as Counter<string>).inc(labels, value);
  };
  const recordWaits = (
    scope: 'budget' | 'lane' | 'member',
    labels: Labels,
    figures: readonly LaneFigures[],
  ): void => {
    recordValue(
      `${scope}_queue_length`,
      labels,
      figures.reduce((sum, { waitingCount }) => sum + waitingCount, 0),
    );
    recordValue(
      `${scope}_wait_seconds`,
      labels,
      Math.max(0, ...figures.map(({ oldestWaitMs }) => oldestWaitMs)) / 1000,
    );
  };
  const { peers, rendezvous, self } = cluster.snapshot();
  const labelById = new Map(peers.map(({ id, label }) => [id, label]));
  recordValue('room_connected', {}, Number(rendezvous.state === 'open'));
  for (const state of ['alive', 'unresponsive', 'lost'])
    recordValue('room_members', { state }, peers.filter((peer) => peer.state === state).length);

  for (const { name: budget, spec, books, lanes, members, ...totals } of snapshots) {
    const topLanes = lanes.filter(({ parent }) => parent === null);
    recordValue('budget_limit_units', { budget }, spec.units);
    recordValue('budget_pause_seconds', { budget }, (totals.paused?.forMs ?? 0) / 1000);
    if (totals.keys) {
      recordValue('budget_keys', { budget }, totals.keys.count);
      for (const { key, used, waiting } of totals.keys.busiest) {
        recordValue('key_used_units', { budget, key }, used);
        recordValue('key_waiting_units', { budget, key }, waiting);
      }
      continue;
    }
    recordValue('budget_used_units', { budget }, sumUsedUnits(books));
    for (const [state, units] of Object.entries(books)) recordValue('budget_units', { budget, state }, units);
    recordValue('budget_charged_units_total', { budget }, totals.charged);
    recordValue('budget_reclaimed_units_total', { budget }, totals.reclaimed);
    recordValue('budget_overdraft_units', { budget }, totals.overdraft);
    recordWaits('budget', { budget }, topLanes);
    recordValue('budget_queue_length', { budget }, totals.shards?.waitingCount ?? 0);
    for (const lane of lanes.toSorted((left, right) => right.charged - left.charged).slice(0, LANES_MAX)) {
      recordValue('lane_charged_units_total', { budget, lane: lane.lane }, lane.charged);
      recordWaits('lane', { budget, lane: lane.lane }, [lane]);
    }
    const figuresById = Map.groupBy(
      topLanes.flatMap((lane) => lane.members),
      ({ id }) => id,
    );
    const busiestMembers = members
      .filter(({ id }) => id !== self)
      .sort((left, right) => sumUsedUnits(right) - sumUsedUnits(left));
    for (const member of busiestMembers.slice(0, MEMBERS_MAX)) {
      const labels = { budget, member: member.id, label: labelById.get(member.id) ?? '' };
      recordValue('member_used_units', labels, sumUsedUnits(member));
      recordWaits('member', labels, figuresById.get(member.id) ?? []);
    }
  }
  return registry.metrics();
}

/** Serves `/metrics` for the current contents of `budgets`. */
export async function serveRoomMetrics(
  cluster: Cluster,
  budgets: ReadonlySet<Budget>,
  host: string,
  port: number,
): Promise<Server> {
  const server = createServer(async (request, response) => {
    if (getRequestPath(request) !== '/metrics') return void response.writeHead(404).end('Not found\n');
    const text = await renderRoomMetrics(
      cluster,
      Array.from(budgets, (budget) => budget.snapshot()),
    );
    response.writeHead(200, { 'Content-Type': Registry.PROMETHEUS_CONTENT_TYPE }).end(text);
  });
  await once(server.listen(port, host), 'listening');
  return server;
}
