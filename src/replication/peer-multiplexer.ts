import { type Clock, DeadlineTimer } from '../base/clock.ts';
import { Emitter, type Unsubscribe } from '../base/emitter.ts';
import { evictOldest } from '../base/evict-oldest.ts';
import { type ErrorHandler, guardCallback } from '../base/internal-error.ts';
import {
  getHeartbeatIntervalMs,
  getMinSendIntervalMs,
  HEARTBEAT_MS,
  isLargeRoomShard,
  type Route,
  type Seam,
  WIRE_VERSION,
} from '../seam/seam.ts';
import { FailureDetector, type HeartbeatConfig, type PartitionEventType } from './failure-detector.ts';
import {
  decodeFrame,
  encodeFrame,
  HEARTBEAT_FRAME,
  type HeartbeatFrame,
  LEAVE_FRAME,
  MalformedFrameError,
  MESSAGE_FRAME,
  MONITOR_FRAME,
} from './frames.ts';
import { HOLDER_DETECTION_MS, HolderMonitor } from './holder-monitor.ts';

/** After `IDLE_AFTER_MS` without a message, the heartbeat interval increases. */
const IDLE_AFTER_MS = 4500;
/** The advertised timeoutMs increases first, so that peers receive it before the interval changes. */
const EXTEND_TIMEOUT_AFTER_MS = 3000;
/** For each pair of a peer and a member of another shard. */
const SEND_INTERVAL_MS_PER_PAIR = 12;
/** An echo includes the time for which the peer held it, measured on a clock that may run this much faster. */
const CLOCK_DRIFT_MAX = 0.01;
/** Capacity of the lists of lost and departed peers. The oldest entries are evicted. */
const ABSENT_PEERS_MAX = 256;

/** One protocol among the peers. Handlers throw `MalformedFrameError` for invalid input. */
export interface Channel {
  /** A small value sent in every heartbeat, from which a peer can detect that it missed a message. */
  getSummary(): unknown;
  handleSummary(peerId: string, summary: unknown): void;
  handleMessage(peerId: string, message: unknown): void;
}

export interface PeerState {
  readonly id: string;
  readonly detector: FailureDetector;
  lastHeartbeat:
    | {
        epoch: number;
        sentAtMs: number;
        receivedAtMs: number;
        timeoutMs: number;
        summaries: Map<string, unknown>;
      }
    | undefined;
  rttMs: number | null;
  /**
   * Until `replayDeadlineMs`, its frames may have been buffered during a local suspension. A current
   * heartbeat resets it.
   */
  replayDeadlineMs: number;
  /** The peers that it reported as unreachable, and as relayed, in `lastHeartbeat`. */
  unreachablePeerIds: string[];
  relayedPeerIds: string[];
}

export interface PeerEvent {
  type: PartitionEventType | 'PeerJoined' | 'PeerLeft' | 'PeerMoved';
  peer: string;
}

export interface MultiplexerOptions {
  seam: Seam;
  clock: Clock;
  epoch: number;
  heartbeat: HeartbeatConfig;
  /** Receives exceptions from channel handlers and listeners, other than `MalformedFrameError`. */
  onError: ErrorHandler;
}

/** Multiplexes channels over one seam, with one heartbeat and one failure detector for each peer. */
export class PeerMultiplexer {
  readonly localId: string;
  readonly seam: Seam;
  readonly clock: Clock;
  readonly epoch: number;
  readonly peers = new Map<string, PeerState>();
  /** The epoch in which each departed peer left. */
  readonly departureEpochs = new Map<string, number>();
  readonly peerEvents: Emitter<[PeerEvent]>;
  /** Emitted when the reachability or the channel list of a peer may have changed. */
  readonly peerChanges: Emitter;
  /** Emitted when traffic with a peer resumes after a partition, or after a suspension of either process. */
  readonly reconnections: Emitter<[peerId: string]>;
  /** Emitted after a local suspension that may have exceeded the peers' timeout, before any buffered frame is handled. */
  readonly resumptions: Emitter;
  readonly heartbeatTicks: Emitter;
  readonly holderMonitor: HolderMonitor;
  /** The active members of the room's other shards. They may share a machine with this one, so they slow its traffic. */
  otherMemberCount = 0;
  private readonly holdingsChecks = new Set<() => boolean>();
  private readonly config: HeartbeatConfig;
  private readonly onError: ErrorHandler;
  private readonly channels = new Map<string, Channel>();
  private readonly timer: DeadlineTimer;
  private subscriptions: Unsubscribe[] = [];
  private routes = new Map<string, Route>();
  private heartbeatDueAtMs = 0;
  private heartbeatDueAtWallMs = 0;
  /** Set when a suspension is detected, and cleared with the next heartbeat deadline. */
  private isSuspensionDetected = false;
  private resumedAtMs = Number.NEGATIVE_INFINITY;
  private lastActivityAtMs = 0;
  private malformedFrameCount = 0;

  constructor({ seam, clock, epoch, heartbeat, onError }: MultiplexerOptions) {
    this.localId = seam.self;
    this.seam = seam;
    this.clock = clock;
    this.epoch = epoch;
    this.config = heartbeat;
    this.onError = onError;
    this.peerEvents = new Emitter(onError);
    this.peerChanges = new Emitter(onError);
    this.reconnections = new Emitter(onError);
    this.resumptions = new Emitter(onError);
    this.heartbeatTicks = new Emitter(onError);
    this.timer = new DeadlineTimer(clock, () => this.handleTimer());
    this.holderMonitor = new HolderMonitor({
      localId: seam.self,
      clock,
      needsMonitors: () =>
        (heartbeat.timeoutMs * this.getBaseIntervalMs(true)) / HEARTBEAT_MS > HOLDER_DETECTION_MS &&
        this.holdingsChecks.values().some((holdsUnits) => holdsUnits()),
      getMonitorCount: () => (isLargeRoomShard(seam.getShardId?.()) ? 1 : 2),
      getAlivePeerIds: () => this.getAlivePeerIds(),
      getPeer: (peerId) => this.peers.get(peerId),
      sendSignal: (receiverIds, signal, peerId) => {
        for (const id of receiverIds)
          seam.send(id, encodeFrame([WIRE_VERSION, MONITOR_FRAME, signal, peerId]));
      },
      sendHeartbeat: (peerId) => this.sendHeartbeat([peerId]),
    });
  }

  get droppedFrameCount(): number {
    return this.malformedFrameCount + this.seam.dropped();
  }

  private get intervalMs(): number {
    return this.config.intervalMs * this.getIntervalMultiplier(IDLE_AFTER_MS);
  }

  private get timeoutMs(): number {
    return this.config.timeoutMs * this.getIntervalMultiplier(EXTEND_TIMEOUT_AFTER_MS);
  }

  /** The heartbeat interval while there is other traffic. */
  getBusyIntervalMs(): number {
    return Math.max(this.getBaseIntervalMs(false), this.getMinSendIntervalMs());
  }

  /** The minimum interval between periodic frames to one peer. In a shard it is at most the idle heartbeat interval. */
  getMinSendIntervalMs(): number {
    const peerCount = this.seam.peers().length;
    const shardedIntervalMs = SEND_INTERVAL_MS_PER_PAIR * peerCount * this.otherMemberCount;
    return Math.max(
      getMinSendIntervalMs(peerCount),
      Math.min(shardedIntervalMs, this.getBaseIntervalMs(true)),
    );
  }

  start(): void {
    this.subscriptions = [
      this.seam.onFrame((senderId, frame) => this.handleFrame(senderId, frame)),
      this.seam.onPeersChange(guardCallback(() => this.handleRosterChange(), this.onError)),
      this.seam.onPeerMove?.((id) => this.peers.delete(id) && this.emitPeerEvent('PeerMoved', id)) ?? [],
    ].flat();
    this.lastActivityAtMs = this.clock.now();
    this.setHeartbeatDeadline(this.lastActivityAtMs, this.intervalMs);
    this.timer.scheduleWithin(this.intervalMs);
    this.handleRosterChange();
  }

  stop(): void {
    for (const unsubscribe of this.subscriptions) unsubscribe();
    this.subscriptions = [];
    this.timer.stop();
    this.holderMonitor.stop();
  }

  /** While `holdsUnits` returns true, peers detect a failure of this member within `HOLDER_DETECTION_MS`. */
  registerHoldings(holdsUnits: () => boolean): Unsubscribe {
    this.holdingsChecks.add(holdsUnits);
    return () => this.holdingsChecks.delete(holdsUnits);
  }

  openChannel(name: string, channel: Channel): Unsubscribe {
    this.channels.set(name, channel);
    return () => this.channels.delete(name);
  }

  /** Returns the frame length in bytes. */
  sendMessage(channelName: string, peerIds: Iterable<string>, message: unknown): number {
    const frame = encodeFrame([WIRE_VERSION, MESSAGE_FRAME, channelName, message]);
    this.lastActivityAtMs = this.clock.now();
    for (const peerId of peerIds) this.seam.send(peerId, frame);
    return frame.length;
  }

  /** Whether frames are delivered in both directions. */
  isReachable(peerId: string): boolean {
    const peer = this.peers.get(peerId);
    return (
      peer?.detector.state === 'alive' &&
      !peer.unreachablePeerIds.includes(this.localId) &&
      this.seam.route(peerId) !== 'none'
    );
  }

  getAlivePeerIds(): string[] {
    return this.seam.peers().filter((id) => this.peers.get(id)?.detector.state === 'alive');
  }

  getUnreachablePeerIds(): string[] {
    return [...this.peers.values()].filter(({ detector }) => detector.state !== 'alive').map(({ id }) => id);
  }

  sendHeartbeat(peerIds: readonly string[] = this.seam.peers()): void {
    if (peerIds.length === 0) return;
    const nowMs = this.clock.now();
    // The next heartbeat may have been scheduled with the longer idle interval.
    const timeoutMs = Math.ceil(
      this.timeoutMs + Math.max(0, this.heartbeatDueAtMs - nowMs - this.intervalMs),
    );
    const header = [WIRE_VERSION, HEARTBEAT_FRAME, this.epoch, timeoutMs, Math.round(nowMs)] as const;
    // Lost peers that have left the roster are omitted, so that heartbeats do not grow with the room's history.
    const unreachableIds = this.getUnreachablePeerIds().filter(
      (id) => this.routes.has(id) || this.peers.get(id)?.detector.state !== 'lost',
    );
    const relayedIds = this.seam.peers().filter((id) => this.seam.route(id) === 'relayed');
    const summaries = [...this.channels].map(([name, channel]): [string, unknown] => [
      name,
      channel.getSummary(),
    ]);
    for (const peerId of peerIds) {
      const peer = this.peers.get(peerId);
      // The echo of a buffered heartbeat would add the suspension to the peer's rttMs.
      const heartbeat = peer && nowMs >= peer.replayDeadlineMs ? peer.lastHeartbeat : undefined;
      const echoMs = heartbeat ? Math.round(heartbeat.sentAtMs + nowMs - heartbeat.receivedAtMs) : null;
      this.seam.send(peerId, encodeFrame([...header, echoMs, unreachableIds, relayedIds, summaries]));
    }
  }

  /** Announces that `peerId`, the local peer or one that it recovered, has left in `epoch`. */
  broadcastLeave(peerId: string, epoch: number): void {
    const frame = encodeFrame([WIRE_VERSION, LEAVE_FRAME, peerId, epoch]);
    for (const id of this.seam.peers()) this.seam.send(id, frame);
    this.handleLeave(peerId, epoch);
  }

  /** Detects a local suspension from an overdue heartbeat. After one, any timer or frame can be the first to run. */
  detectSuspension(): void {
    if (this.isSuspensionDetected || this.subscriptions.length === 0) return;
    const nowMs = this.clock.now();
    // The monotonic clock can stop during a device sleep, so only the wall clock shows that lag.
    const lagMs = Math.max(nowMs - this.heartbeatDueAtMs, this.clock.wall() - this.heartbeatDueAtWallMs);
    if (lagMs <= this.config.intervalMs) return;
    this.isSuspensionDetected = true;
    this.resumedAtMs = nowMs;
    for (const peer of this.peers.values()) {
      peer.replayDeadlineMs = nowMs + this.config.timeoutMs;
      this.reconnections.emit(peer.id);
    }
    if (lagMs > this.config.timeoutMs - this.config.intervalMs) this.resumptions.emit();
    // After a device sleep, the heartbeat timer is not yet due.
    if (nowMs < this.heartbeatDueAtMs) this.sendHeartbeat();
  }

  private getBaseIntervalMs(isIdle: boolean): number {
    return getHeartbeatIntervalMs(this.seam.peers().length, isIdle, this.seam.getShardId?.());
  }

  private getIntervalMultiplier(idleAfterMs: number): number {
    const isIdle = this.clock.now() - this.lastActivityAtMs >= idleAfterMs;
    return (isIdle ? this.getBaseIntervalMs(true) : this.getBusyIntervalMs()) / HEARTBEAT_MS;
  }

  private setHeartbeatDeadline(nowMs: number, intervalMs: number): void {
    this.isSuspensionDetected = false;
    this.heartbeatDueAtMs = nowMs + intervalMs;
    this.heartbeatDueAtWallMs = this.clock.wall() + intervalMs;
  }

  private handleTimer(): void {
    this.detectSuspension();
    const nowMs = this.clock.now();
    const { intervalMs, timeoutMs, config } = this;
    const lagMs = nowMs - this.heartbeatDueAtMs;
    let nextCheckMs = Number.POSITIVE_INFINITY;
    for (const { detector, lastHeartbeat } of this.peers.values()) {
      if (lagMs > config.intervalMs / 4) detector.extendDeadline(lagMs, nowMs);
      const peerTimeoutMs = Math.max(timeoutMs, lastHeartbeat?.timeoutMs ?? 0);
      nextCheckMs = Math.min(
        nextCheckMs,
        detector.checkTimeouts(nowMs, peerTimeoutMs, config.reconnectWindowMs),
      );
    }
    if (this.subscriptions.length === 0) return;
    if (lagMs > -1) {
      this.setHeartbeatDeadline(nowMs, intervalMs);
      this.sendHeartbeat();
      this.heartbeatTicks.emit();
    }
    this.timer.scheduleWithin(Math.max(1, Math.min(nextCheckMs, this.heartbeatDueAtMs - nowMs)));
  }

  private handleRosterChange(): void {
    const previousRoutes = this.routes;
    this.routes = new Map(this.seam.peers().map((id) => [id, this.seam.route(id)]));
    const newlyRoutedPeerIds = this.seam
      .peers()
      .filter((id) => this.routes.get(id) !== previousRoutes.get(id) && !this.departureEpochs.has(id))
      .filter((id) => this.peers.get(id)?.detector.state !== 'alive');
    for (const id of newlyRoutedPeerIds) this.getOrCreatePeer(id);
    this.sendHeartbeat(newlyRoutedPeerIds);
    this.peerChanges.emit();
  }

  private getOrCreatePeer(id: string): PeerState {
    let peer = this.peers.get(id);
    if (peer) return peer;
    const detector = new FailureDetector(this.clock.now(), (type) => this.emitPeerEvent(type, id));
    peer = {
      id,
      detector,
      lastHeartbeat: undefined,
      rttMs: null,
      replayDeadlineMs: Number.NEGATIVE_INFINITY,
      unreachablePeerIds: [],
      relayedPeerIds: [],
    };
    this.peers.set(id, peer);
    const lostPeers = [...this.peers.values()].filter((otherPeer) => otherPeer.detector.state === 'lost');
    for (const lostPeer of lostPeers.slice(0, -ABSENT_PEERS_MAX)) this.peers.delete(lostPeer.id);
    this.emitPeerEvent('PeerJoined', id);
    return peer;
  }

  private emitPeerEvent(type: PeerEvent['type'], peerId: string): void {
    this.lastActivityAtMs = this.clock.now();
    this.peerEvents.emit({ type, peer: peerId });
    if (type === 'PeerRecovered') this.reconnections.emit(peerId);
    this.peerChanges.emit();
  }

  private handleLeave(peerId: string, epoch: number): void {
    const knownEpoch = this.peers.get(peerId)?.lastHeartbeat?.epoch ?? this.departureEpochs.get(peerId) ?? 0;
    if (peerId === this.localId || epoch < knownEpoch) return;
    this.departureEpochs.set(peerId, epoch);
    evictOldest(this.departureEpochs, ABSENT_PEERS_MAX);
    if (this.peers.delete(peerId)) this.emitPeerEvent('PeerLeft', peerId);
  }

  private handleFrame(senderId: string, bytes: Uint8Array): void {
    try {
      this.detectSuspension();
      const frame = decodeFrame(bytes);
      if (frame[1] === LEAVE_FRAME) this.handleLeave(frame[2], frame[3]);
      else if (frame[1] === HEARTBEAT_FRAME) this.handleHeartbeat(senderId, frame);
      else if (frame[1] === MONITOR_FRAME) {
        const peer = this.peers.get(senderId);
        if (!peer) return;
        this.recordReceipt(peer, false);
        this.holderMonitor.handleSignal(senderId, frame[2], frame[3]);
      } else {
        this.lastActivityAtMs = this.clock.now();
        if (!this.departureEpochs.has(senderId)) this.recordReceipt(this.getOrCreatePeer(senderId), false);
        this.channels.get(frame[2])?.handleMessage(senderId, frame[3]);
      }
    } catch (error) {
      if (error instanceof MalformedFrameError) this.malformedFrameCount++;
      else this.onError(error);
    }
  }

  /** Replies immediately to a new or recovered peer, so that neither side waits for the next heartbeat. */
  private recordReceipt(peer: PeerState, needsReply: boolean): void {
    const wasUnresponsive = peer.detector.state !== 'alive';
    peer.detector.recordReceipt(this.clock.now());
    if (wasUnresponsive || needsReply) this.sendHeartbeat([peer.id]);
  }

  private handleHeartbeat(senderId: string, frame: HeartbeatFrame): void {
    const [, , epoch, timeoutMs, sentAtMs, echoMs, unreachablePeerIds, relayedPeerIds, summaries] = frame;
    if (epoch <= (this.departureEpochs.get(senderId) ?? -1)) return;
    this.departureEpochs.delete(senderId);
    const wasKnown = this.peers.has(senderId) && this.routes.has(senderId);
    const peer = this.getOrCreatePeer(senderId);
    const previousHeartbeat = peer.lastHeartbeat;
    const receivedAtMs = this.clock.now();
    // Frames can be reordered. The time limit prevents a copy of the identity, with another clock, from being ignored.
    const isReordered =
      previousHeartbeat?.epoch === epoch &&
      sentAtMs < previousHeartbeat.sentAtMs &&
      receivedAtMs - previousHeartbeat.receivedAtMs < timeoutMs / 2;
    if (isReordered || (previousHeartbeat && epoch < previousHeartbeat.epoch)) {
      // A delayed frame, or a stale copy of the identity, which the channels must be able to notify.
      this.deliverSummaries(senderId, summaries);
      return;
    }
    const isNewEpoch = previousHeartbeat?.epoch !== epoch;
    const reachabilityChanged =
      peer.unreachablePeerIds.includes(this.localId) !== unreachablePeerIds.includes(this.localId);
    peer.lastHeartbeat = { epoch, sentAtMs, receivedAtMs, timeoutMs, summaries: new Map(summaries) };
    peer.unreachablePeerIds = unreachablePeerIds;
    peer.relayedPeerIds = relayedPeerIds;
    // An echoMs outside this range was sent during a local suspension, or refers to the clock of an earlier boot.
    const echoMsMax = receivedAtMs + 1 + CLOCK_DRIFT_MAX * timeoutMs;
    const isCurrentEcho = echoMs !== null && echoMs >= this.resumedAtMs - 1 && echoMs <= echoMsMax;
    // A null echoMs shows that the peer has also just resumed.
    const endsReplay =
      receivedAtMs < peer.replayDeadlineMs &&
      !unreachablePeerIds.includes(this.localId) &&
      (isCurrentEcho || echoMs === null);
    if (endsReplay) peer.replayDeadlineMs = Number.NEGATIVE_INFINITY;
    if (isCurrentEcho && receivedAtMs - echoMs < timeoutMs * 2) {
      const sampleMs = Math.max(0, receivedAtMs - echoMs);
      // A high sample can be one delayed frame, so it is averaged; a low sample applies immediately.
      peer.rttMs = Math.min(sampleMs, ((peer.rttMs ?? sampleMs) + sampleMs) / 2);
    }
    // handleRosterChange has sent the initial heartbeat to a known peer.
    const initialHeartbeatSent = wasKnown && !previousHeartbeat;
    this.recordReceipt(peer, isNewEpoch && !initialHeartbeatSent);
    if (reachabilityChanged && this.isReachable(senderId)) this.reconnections.emit(senderId);
    for (const id of unreachablePeerIds) {
      const leaveEpoch = this.departureEpochs.get(id);
      if (leaveEpoch !== undefined)
        this.seam.send(senderId, encodeFrame([WIRE_VERSION, LEAVE_FRAME, id, leaveEpoch]));
    }
    this.deliverSummaries(senderId, summaries);
    if (
      isNewEpoch ||
      endsReplay ||
      reachabilityChanged ||
      `${[...previousHeartbeat.summaries.keys()]}` !== `${summaries.map(([name]) => name)}`
    )
      this.peerChanges.emit();
  }

  private deliverSummaries(senderId: string, summaries: HeartbeatFrame[8]): void {
    for (const [name, summary] of summaries) this.channels.get(name)?.handleSummary(senderId, summary);
  }
}
