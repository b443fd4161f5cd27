import type { Arbiter } from '../arbiter/service/arbiter.ts';
import { Emitter } from '../base/emitter.ts';
import type { ManualClock } from '../base/manual-clock.ts';
import type { Random } from '../base/random.ts';
import type { Tuning } from '../budget/model/tuning.ts';
import { ClusterClient } from '../client/cluster.ts';
import type { Member } from '../member/member.ts';
import { startMember } from '../member/start-member.ts';
import type { ArbiterReply } from '../protocol/arbiter-replies.ts';
import type { ArbiterRequest } from '../protocol/arbiter-requests.ts';
import type { Cluster } from '../protocol/client-types.ts';
import type { MemoryNetwork } from '../seam/memory.ts';
import type { ArbiterSession, Network, Seam } from '../seam/seam.ts';
import { type Device, mountDisk } from './disk.ts';
import { ProcessClock } from './process-clock.ts';
import type { ShardDirectory } from './shard-directory.ts';

/** The members of `Simulation` that a tab uses. */
interface TabEnvironment {
  readonly clock: ManualClock;
  readonly random: Random;
  readonly network: MemoryNetwork;
  readonly shardDirectory: ShardDirectory | undefined;
  readonly tabs: Set<Tab>;
  readonly arbiter: Arbiter | undefined;
  readonly tuning: Tuning;
  readonly clockDriftMax: number;
  applyPartitions(): void;
  observeRequest(tab: Tab, request: ArbiterRequest): void;
  observeReply(tab: Tab, reply: ArbiterReply): void;
  transmitMessage(tab: Tab, message: unknown, deliverMessage: (messageCopy: unknown) => void): void;
}

/** One simulated tab or process, which runs the production member and client. */
export class Tab {
  readonly clock: ProcessClock;
  /** Undefined until `joinRoom` resolves. */
  cluster!: Cluster;
  member!: Member;
  id = '';
  /** Frames are delivered only within a partition. Only partition 0 can reach the arbiter. */
  partitionIndex = 0;
  /** The tab crashes when this reaches 0. A send counts as one step, and a write as two. */
  ioStepsUntilCrash = Number.POSITIVE_INFINITY;
  /** Added to the latency of each message to or from the arbiter. */
  arbiterDelayMs = 0;
  /** If true, messages to the arbiter are lost. */
  dropsRequests = false;
  isLeaving = false;
  hasInjectedException = false;
  readonly warnings: string[] = [];
  readonly terminations = new Emitter();
  private readonly disk: ReturnType<typeof mountDisk>;
  private readonly arbiterMessages = new Emitter<[unknown]>();
  private readonly arbiterConnections = new Emitter();
  private seam: Seam | undefined;
  private session: ArbiterSession | undefined;
  private readonly simulation: TabEnvironment;
  readonly device: Device;

  constructor(simulation: TabEnvironment, device: Device) {
    this.simulation = simulation;
    this.device = device;
    const { clockDriftMax, random } = simulation;
    const clockRate = 1 + (clockDriftMax && clockDriftMax * (2 * random() - 1));
    this.clock = new ProcessClock(simulation.clock, device, clockRate);
    this.disk = mountDisk(device, this.clock, simulation.random, () => this.countIoStep());
  }

  /** Whether application code in the tab can call the API. */
  get isRunning(): boolean {
    return (
      this.cluster !== undefined && !this.clock.isTerminated && !this.clock.isSuspended && !this.isLeaving
    );
  }

  async joinRoom(recover: 'automatic' | 'manual'): Promise<this> {
    const { clock, disk: storage } = this;
    const { random, tuning } = this.simulation;
    this.member = await startMember({
      storage,
      pageLocks: storage.locks,
      clock,
      random,
      recover,
      tuning,
      connect: (id, _epoch, siblingIds) => this.connectNetwork(id, siblingIds),
    });
    this.cluster = new ClusterClient({
      port: this.member,
      clock,
      roomKeys: undefined,
      logWarning: (warning) => this.warnings.push(warning),
    });
    return this;
  }

  /** Terminates the tab without notifying peers: timers and I/O stop, and its locks are released. */
  crash(): void {
    if (this.clock.isTerminated) return;
    this.clock.isTerminated = true;
    this.closeConnections();
    this.disk.releaseAllLocks();
    this.simulation.tabs.delete(this);
    this.terminations.emit();
  }

  /** Leaves the room gracefully, then terminates the tab. */
  async leave(): Promise<void> {
    this.isLeaving = true;
    await this.cluster.leave();
    this.crash();
  }

  /** Replaces the arbiter session with one on the current arbiter, if that is running. */
  reconnectArbiter(): void {
    if (!this.seam) return;
    this.session?.close();
    this.session = this.simulation.arbiter?.connect('room', this.id, (message) => {
      this.simulation.observeReply(this, message as ArbiterReply);
      this.simulation.transmitMessage(this, message, (messageCopy) =>
        this.clock.runTask(() => this.arbiterMessages.emit(messageCopy)),
      );
    });
    if (this.session && this.partitionIndex === 0) this.clock.runTask(() => this.arbiterConnections.emit());
  }

  private countIoStep(): void {
    if (--this.ioStepsUntilCrash <= 0) this.crash();
  }

  private closeConnections(): void {
    this.seam?.close();
    this.session?.close();
    this.seam = undefined;
    this.session = undefined;
  }

  private connectNetwork(id: string, siblingIds: string[]): Network {
    const { simulation, clock } = this;
    const roomSeam = simulation.network.join(id);
    const seam = simulation.shardDirectory?.joinShard(roomSeam, siblingIds) ?? roomSeam;
    this.id = id;
    this.seam = seam;
    simulation.applyPartitions();
    this.reconnectArbiter();
    return {
      seam: {
        ...seam,
        send: (to, frame) => {
          seam.send(to, frame);
          this.countIoStep();
        },
        onFrame: (listener) => seam.onFrame((from, frame) => clock.runTask(() => listener(from, frame))),
        onPeersChange: (listener) => seam.onPeersChange(() => clock.runTask(listener)),
        onPeerMove: (listener) =>
          seam.onPeerMove?.((peerId) => clock.runTask(() => listener(peerId))) ?? (() => {}),
      },
      arbiter: {
        send: (message) => {
          const { session } = this;
          simulation.observeRequest(this, message as ArbiterRequest);
          if (session && !this.dropsRequests)
            simulation.transmitMessage(
              this,
              message,
              (messageCopy) => session === this.session && session.receive(messageCopy),
            );
        },
        onMessage: this.arbiterMessages.on,
        onOpen: this.arbiterConnections.on,
      },
      setShape() {
        throw new Error('shape() is not supported in the simulator; use Simulation.setConditions().');
      },
      getStatus: () => ({ kind: 'server', state: 'open' }),
      onStatusChange: () => () => {},
      close: () => this.closeConnections(),
    };
  }
}
