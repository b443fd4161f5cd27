import {
  checkInteger,
  checkName,
  checkNumber,
  checkObject,
  checkOptions,
  createArgumentError,
} from '../base/check.ts';
import { type Clock, systemClock } from '../base/clock.ts';
import { hashString } from '../base/codec.ts';
import { HeddleError } from '../base/errors.ts';
import { createSeededRandom } from '../base/random.ts';
import type { LedgerEntry } from '../ledger/entry.ts';
import { ACTIVE, checkEdgeRecord, type EdgeRecord, Path, Topology } from '../ledger/topology.ts';
import { createEdgeEntry } from '../ledger/writer.ts';
import type { PolicyConfig } from '../policy/schedule.ts';
import { HEARTBEAT_DEFAULTS, type HeartbeatConfig } from '../replication/failure-detector.ts';
import { PeerMultiplexer } from '../replication/peer-multiplexer.ts';
import type { Seam } from '../seam/seam.ts';
import { HeddleNode } from './heddle-node.ts';
import { StaticDriver } from './static-driver.ts';

export interface HeddleConfig {
  /** Defaults: `quantum` 1, `sleeperCredit` 0, no `perChildOutstandingCap`. */
  policy?: Partial<PolicyConfig>;
  /** Used only by `boundMetrics`. Default: the sum of `mint`. */
  maxHoldingsPerPeer?: number;
  /** Default 30,000. */
  demandTtlMs?: number;
  heartbeat?: Partial<HeartbeatConfig>;
}

export interface HeddleOptions {
  seam: Seam;
  /** Must equal `seam.self`. */
  self: string;
  root: string;
  /** The initial root holdings by peer id. Every peer must pass the same value. */
  mint: Record<string, number>;
  /** Edges that are active from the start. */
  topology: readonly EdgeRecord[];
  /** A boot counter: 1 at the first start, and higher at each restart of this peer. */
  epoch: number;
  clock?: Clock;
  config?: HeddleConfig;
}

/** Starts a node with a `topology` and a `mint` that are configured identically on all peers. */
export function heddleStatic(options: HeddleOptions): StaticDriver {
  checkOptions('heddleStatic', options, [
    'seam',
    'self',
    'root',
    'mint',
    'topology',
    'epoch',
    'clock',
    'config',
  ]);
  const { seam, self, root, mint, epoch, clock = systemClock, config = {} } = options;
  if (typeof seam?.send !== 'function')
    throw createArgumentError('seam', 'a Seam, such as network.join(id)', seam);
  if (self !== seam.self) throw createArgumentError('self', `the seam's id, "${seam.self}"`, self);
  if (typeof clock?.after !== 'function')
    throw createArgumentError('clock', 'systemClock or createManualClock()', clock);
  checkInteger('epoch', epoch);
  checkOptions('config', config, ['policy', 'maxHoldingsPerPeer', 'demandTtlMs', 'heartbeat']);

  checkObject('mint', mint);
  const quotas = Object.entries(mint).map(
    ([peer, units]): LedgerEntry => [
      'quota',
      checkName('A peer in mint', peer),
      checkInteger(`mint.${peer}`, units),
      0,
    ],
  );
  const supply = Object.values(mint).reduce((sum, units) => sum + units, 0);
  if (!Number.isSafeInteger(supply))
    throw new HeddleError('overflow', 'mint sums to more than 2^53 - 1; mint less.');

  const settings = {
    policy: checkPolicy(config.policy ?? {}),
    maxHoldingsPerPeer: checkInteger('config.maxHoldingsPerPeer', config.maxHoldingsPerPeer ?? supply),
    demandTtlMs: checkNumber('config.demandTtlMs', config.demandTtlMs ?? 30_000, 1),
  };
  const heartbeat = checkHeartbeat(config.heartbeat ?? {});
  const node = new HeddleNode(checkName('root', root), self);
  node.writeEntries([
    ...quotas,
    ...checkTree(root, options.topology).map((record) => createEdgeEntry(record, ACTIVE)),
  ]);
  const driver = new StaticDriver(node, {
    ...settings,
    multiplexer: new PeerMultiplexer({ seam, clock, epoch, heartbeat, onError: rethrowError }),
    random: createSeededRandom(hashString(`${[self, epoch, clock.wall()]}`)),
    isRestart: epoch > 1 && [...Object.keys(mint), ...seam.peers()].some((peerId) => peerId !== self),
  });
  driver.start();
  return driver;
}

function rethrowError(error: unknown): never {
  throw error;
}

function checkTree(root: string, edges: readonly EdgeRecord[]): EdgeRecord[] {
  if (!Array.isArray(edges)) throw createArgumentError('topology', 'an array of edges', edges);
  const records = edges.map((edge, index) => checkEdgeRecord(`topology[${index}]`, edge));
  const tree = new Topology(root);
  const createError = (message: string): HeddleError =>
    new HeddleError('invalid-topology', `topology ${message}.`);
  for (const record of records) {
    if (tree.edges.has(record.id)) throw createError(`has two edges named "${record.id}"; rename one`);
    tree.checkAttachable(record);
    if (tree.getInboundEdges(record.child).length > 0)
      throw createError(`gives "${record.child}" two parents; keep one`);
    tree.mergeEdge(record, ACTIVE);
  }
  for (const { child } of records) {
    if (!(tree.resolvePath(child) instanceof Path))
      throw createError(`has no path from "${root}" to "${child}" within the depth limit`);
  }
  return records;
}

function checkPolicy(policy: Partial<PolicyConfig>): PolicyConfig {
  checkOptions('config.policy', policy, ['quantum', 'sleeperCredit', 'perChildOutstandingCap']);
  const { quantum = 1, sleeperCredit = 0, perChildOutstandingCap = Number.MAX_SAFE_INTEGER } = policy;
  return {
    quantum: checkInteger('config.policy.quantum', quantum, 1),
    sleeperCredit: checkInteger('config.policy.sleeperCredit', sleeperCredit),
    perChildOutstandingCap: checkInteger('config.policy.perChildOutstandingCap', perChildOutstandingCap, 1),
  };
}

function checkHeartbeat(heartbeat: Partial<HeartbeatConfig>): HeartbeatConfig {
  checkOptions('config.heartbeat', heartbeat, Object.keys(HEARTBEAT_DEFAULTS));
  const intervalMs = checkNumber(
    'config.heartbeat.intervalMs',
    heartbeat.intervalMs ?? HEARTBEAT_DEFAULTS.intervalMs,
    1,
  );
  const { timeoutMs = 3 * intervalMs, reconnectWindowMs = HEARTBEAT_DEFAULTS.reconnectWindowMs } = heartbeat;
  return {
    intervalMs,
    timeoutMs: checkNumber('config.heartbeat.timeoutMs', timeoutMs, intervalMs),
    reconnectWindowMs: checkNumber('config.heartbeat.reconnectWindowMs', reconnectWindowMs),
  };
}
