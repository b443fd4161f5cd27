import { checkInteger, checkName, checkNumber, checkOptions, createArgumentError } from '../base/check.ts';
import type { Clock } from '../base/clock.ts';
import { Emitter } from '../base/emitter.ts';
import { createSeededRandom } from '../base/random.ts';
import { FRAME_BYTES_MAX, type Seam } from './seam.ts';

/** The delay, loss and duplication that a memory network applies to each frame. */
export interface LinkConditions {
  latencyMs: number;
  /** Maximum additional delay, sampled per frame, so frames may be reordered. */
  jitterMs: number;
  lossRate: number;
  duplicateRate: number;
  /** Each frame is also delayed by `frame.length / bytesPerSecond` seconds. */
  bytesPerSecond: number;
}

export interface MemoryNetwork {
  /** Adds a member. If `id` is in use, the new member replaces the existing one, which models a restart. */
  join(id: string): Seam;
  /** Delivers frames only within each array of `sides`. Unlisted members form one additional partition. */
  partition(sides: readonly (readonly string[])[]): void;
  /** Blocks frames in one direction, from member `from` to member `to`. */
  cut(from: string, to: string): void;
  /** Removes every `partition` and `cut`. */
  heal(): void;
  setConditions(conditions: Partial<LinkConditions>): void;
  /** Returns the cumulative count and size of the frames sent. */
  traffic(): { frames: number; bytes: number };
}

interface MemberEndpoint {
  frameEmitter: Emitter<[string, Uint8Array]>;
  peersChangeEmitter: Emitter;
}

const DEFAULT_CONDITIONS: LinkConditions = {
  latencyMs: 1,
  jitterMs: 0,
  lossRate: 0,
  duplicateRate: 0,
  bytesPerSecond: Number.POSITIVE_INFINITY,
};

/** Creates an in-process network whose delays and losses are determined by `clock` and `seed`. */
export function createMemoryNetwork(options: { clock: Clock; seed?: number }): MemoryNetwork {
  checkOptions('createMemoryNetwork', options, ['clock', 'seed']);
  const { clock, seed = 1 } = options;
  if (typeof clock?.after !== 'function')
    throw createArgumentError('clock', 'a clock, such as createManualClock()', clock);
  const random = createSeededRandom(checkInteger('seed', seed));
  const endpoints = new Map<string, MemberEndpoint>();
  const blockedReceiversBySender = new Map<string, Set<string>>();
  let partitionIndexByMember = new Map<string, number>();
  let conditions = DEFAULT_CONDITIONS;
  const trafficTotals = { frames: 0, bytes: 0 };

  const isReachable = (senderId: string, receiverId: string): boolean =>
    partitionIndexByMember.get(senderId) === partitionIndexByMember.get(receiverId) &&
    !blockedReceiversBySender.get(senderId)?.has(receiverId);

  const notifyPeersChange = (): void => {
    for (const endpoint of endpoints.values()) clock.after(0, () => endpoint.peersChangeEmitter.emit());
  };

  const transmitFrame = (senderId: string, receiverId: string, frame: Uint8Array): void => {
    const { latencyMs, jitterMs, lossRate, bytesPerSecond } = conditions;
    const endpoint = endpoints.get(receiverId);
    if (!endpoint || !isReachable(senderId, receiverId) || (lossRate > 0 && random() < lossRate)) return;
    const delayMs = latencyMs + jitterMs * random() + (1000 * frame.length) / bytesPerSecond;
    clock.after(delayMs, () => {
      if (endpoints.get(receiverId) === endpoint && isReachable(senderId, receiverId))
        endpoint.frameEmitter.emit(senderId, frame);
    });
  };

  const joinNetwork = (localId: string): Seam => {
    checkName('id', localId);
    const endpoint: MemberEndpoint = { frameEmitter: new Emitter(), peersChangeEmitter: new Emitter() };
    const isOpen = (): boolean => endpoints.get(localId) === endpoint;
    let droppedCount = 0;
    endpoints.set(localId, endpoint);
    notifyPeersChange();
    return {
      self: localId,
      peers: () => (isOpen() ? [...endpoints.keys()].filter((id) => id !== localId) : []),
      route: (peerId) => (isOpen() && peerId !== localId && endpoints.has(peerId) ? 'direct' : 'none'),
      dropped: () => droppedCount,
      send(receiverId, frame) {
        if (!isOpen() || receiverId === localId) return;
        if (frame.length > FRAME_BYTES_MAX) {
          droppedCount++;
          return;
        }
        trafficTotals.frames++;
        trafficTotals.bytes += frame.length;
        transmitFrame(localId, receiverId, frame);
        if (conditions.duplicateRate > 0 && random() < conditions.duplicateRate)
          transmitFrame(localId, receiverId, frame);
      },
      onFrame: endpoint.frameEmitter.on,
      onPeersChange: endpoint.peersChangeEmitter.on,
      close() {
        if (!isOpen()) return;
        endpoints.delete(localId);
        notifyPeersChange();
      },
    };
  };

  return {
    join: joinNetwork,
    partition(sides) {
      if (!Array.isArray(sides) || !sides.every(Array.isArray))
        throw createArgumentError('sides', 'arrays of member ids', sides);
      partitionIndexByMember = new Map(
        sides.flatMap((memberIds: string[], index) => memberIds.map((id) => [id, index] as const)),
      );
    },
    cut(senderId, receiverId) {
      blockedReceiversBySender.set(
        senderId,
        (blockedReceiversBySender.get(senderId) ?? new Set<string>()).add(receiverId),
      );
    },
    heal() {
      partitionIndexByMember = new Map();
      blockedReceiversBySender.clear();
    },
    setConditions(conditionOverrides) {
      checkOptions('conditions', conditionOverrides, Object.keys(DEFAULT_CONDITIONS));
      for (const [name, value] of Object.entries(conditionOverrides))
        checkNumber(name, value, 0, name.endsWith('Rate') ? 1 : Infinity);
      conditions = { ...DEFAULT_CONDITIONS, ...conditionOverrides };
    },
    traffic: () => ({ ...trafficTotals }),
  };
}
