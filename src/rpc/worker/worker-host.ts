import type { Clock } from '../../base/clock.ts';
import { createDeletedError, HeddleError, serializeFault } from '../../base/errors.ts';
import type { Member, MemberOptions } from '../../member/member.ts';
import { BatchCodec } from '../../protocol/batch-codec.ts';
import type { JointPart } from '../../protocol/member-port.ts';
import { MessageBatcher } from '../../protocol/message-batcher.ts';
import {
  OPEN,
  ReservationRequest,
  type ReservationService,
  type WorkStage,
} from '../../protocol/reservation-request.ts';
import type { Timestamp } from '../../protocol/timestamp.ts';
import {
  ADMIT_OPCODE,
  type EncodedBatch,
  invokeMethod,
  JOINT_OPCODE,
  type MessageBatch,
  type MessageToPage,
  type MessageToWorker,
  PROGRESS_OPCODE,
  REQUEST_OPCODE,
  SETTLE_OPCODE,
  WITHDRAW_OPCODE,
  type WorkerRequest,
  type WorkerStartOptions,
} from '../../protocol/worker-messages.ts';
import type { Dialer } from '../../seam/dialer.ts';
import { DeadlinePublisher } from './deadline-publisher.ts';
import { PageProxy } from './page-proxy.ts';
import { SnapshotPublisher } from './snapshot-publisher.ts';

/** The options of `startMember` that the page determines. */
export type PageMemberOptions = Pick<
  MemberOptions,
  | 'pageLocks'
  | 'preferredIdentity'
  | 'getOpenRequests'
  | 'recover'
  | 'label'
  | 'shape'
  | 'onEpochStart'
  | 'inheritedState'
  | 'onStorageCleared'
>;

/** The platform APIs that the worker's end of the RPC uses. */
export interface WorkerEnvironment {
  clock: Clock;
  postBatch(batch: EncodedBatch): void;
  /** Acquires a unique lock that is released only when this worker terminates, and resolves to its name. */
  acquireLivenessLock(): Promise<string>;
  /** Opens storage and the network, and starts the member. `dialer` is undefined if the page has no WebRTC. */
  bootMember(
    startOptions: WorkerStartOptions,
    memberOptions: PageMemberOptions,
    dialer: Dialer | undefined,
  ): Promise<Member>;
}

/** A reservation request of the page. Its outcome is sent to the page under `id`. */
class PageRequest extends ReservationRequest {
  /** The service that holds this request, which a later budget of the same name does not replace. */
  service: ReservationService | undefined = undefined;
  private readonly host: WorkerHost;
  readonly id: number;
  readonly budgetName: string;

  constructor(
    host: WorkerHost,
    id: number,
    budgetName: string,
    lane: string,
    cost: number,
    maxWaitMs: number | null,
    key: string | undefined,
  ) {
    super(lane, cost, maxWaitMs, key);
    this.host = host;
    this.id = id;
    this.budgetName = budgetName;
  }

  admit(leaseDeadline: Timestamp | undefined): void {
    this.host.deadlinePublisher.publishDeadline(this.budgetName, leaseDeadline);
    this.host.batcher.getPendingBatch().push(ADMIT_OPCODE, this.id);
  }

  reject(error: HeddleError | null): void {
    this.host.requestById.delete(this.id);
    this.host.batcher.sendMessage({
      type: 'reject-reservation',
      id: this.id,
      fault: error && serializeFault(error),
    });
  }
}

/** Runs the member of one page. Before `started`, the page sends only `start`, `lock-result` and `link`. */
export class WorkerHost {
  readonly batcher: MessageBatcher<MessageToPage>;
  readonly requestById = new Map<number, PageRequest>();
  readonly deadlinePublisher: DeadlinePublisher;
  private readonly decoder = new BatchCodec();
  private readonly pageProxy: PageProxy;
  private member!: Member;
  private snapshotPublisher: SnapshotPublisher | undefined;
  private readonly environment: WorkerEnvironment;

  constructor(environment: WorkerEnvironment) {
    this.environment = environment;
    this.batcher = new MessageBatcher((batch) => environment.postBatch(batch));
    this.deadlinePublisher = new DeadlinePublisher(this.batcher, environment.clock);
    this.pageProxy = new PageProxy(this.batcher);
  }

  /** Processes `batch`, and posts the messages that it synchronously causes as one batch. */
  handleBatch(batch: EncodedBatch): void {
    this.batcher.runBatched(() => this.processBatch(this.decoder.decodeBatch(batch)));
  }

  /** Reports an uncaught `error` to the page, which terminates this worker because its state may be inconsistent. */
  handleUncaughtError(error: unknown): void {
    const message = `Unexpected exception in the Heddle worker: ${String(error)}`;
    this.batcher.runBatched(() =>
      this.batcher.sendMessage({ type: 'failed', fault: { code: 'internal-error', message } }),
    );
  }

  private processBatch(batch: MessageBatch): void {
    let hasStateChanged = false;
    let jointRequest: { partCount: number; parts: JointPart[] } | undefined;
    for (let index = 0; index < batch.length; ) {
      const item = batch[index++];
      if (typeof item !== 'number') {
        hasStateChanged = this.handleMessage(item as MessageToWorker) || hasStateChanged;
        continue;
      }
      hasStateChanged = true;
      const id = batch[index++] as number;
      if (item === REQUEST_OPCODE) {
        const request = new PageRequest(
          this,
          id,
          batch[index] as string,
          batch[index + 1] as string,
          batch[index + 2] as number,
          batch[index + 3] as number | null,
          batch[index + 4] as string | undefined,
        );
        index += 5;
        this.requestById.set(id, request);
        request.service = this.member.getReservationService(request.budgetName);
        if (jointRequest) {
          if (jointRequest.parts.push([request.budgetName, request]) < jointRequest.partCount) continue;
          this.member.submitJointRequest(jointRequest.parts);
          jointRequest = undefined;
        } else if (request.service) request.service.submitRequest(request);
        else request.reject(createDeletedError(request.budgetName));
      } else if (item === SETTLE_OPCODE) this.closeRequest(id, batch[index++] as number);
      else if (item === WITHDRAW_OPCODE) this.closeRequest(id, 0);
      else if (item === JOINT_OPCODE) jointRequest = { partCount: id, parts: [] };
      else if (item === PROGRESS_OPCODE) {
        const request = this.requestById.get(id);
        const stage = batch[index++] as WorkStage;
        request?.service?.reportProgress(request, stage);
      }
    }
    if (hasStateChanged) this.snapshotPublisher?.scheduleFlush();
  }

  /** A request that was admitted while its withdrawal was in transit is settled with `cost` 0. */
  private closeRequest(id: number, cost: number): void {
    const request = this.requestById.get(id);
    if (!request) return;
    this.requestById.delete(id);
    if (request.state === OPEN) request.service?.settleRequest(request, cost);
    else request.service?.withdrawRequest(request);
  }

  /** Returns true if `message` may have changed a snapshot synchronously. */
  private handleMessage(message: MessageToWorker): boolean {
    if (message.type === 'command') {
      invokeMethod(this.member, message);
      return message.method !== 'decide';
    }
    if (message.type === 'start')
      this.startMember(message.options).catch((error) => this.handleStartupError(error));
    else if (message.type === 'request')
      this.handleRequest(message.id, message).catch((error) => this.handleUncaughtError(error));
    else if (message.type === 'retire')
      this.member.retire().then(
        () => this.batcher.sendMessage({ type: 'retired' }),
        (error) => this.handleUncaughtError(error),
      );
    else if (message.type === 'page-time') this.deadlinePublisher.recordPageTime(message.nowMs);
    else this.pageProxy.handleMessage(message);
    return false;
  }

  private async startMember(options: WorkerStartOptions): Promise<void> {
    const { batcher, requestById, pageProxy, environment } = this;
    const { adoptedReservations, cancelledReservations, preferredIdentity } = options;
    batcher.sendMessage({ type: 'alive', lockName: await environment.acquireLivenessLock() });
    for (const { id, budgetName, lane, cost, key } of adoptedReservations ?? [])
      requestById.set(id, new PageRequest(this, id, budgetName, lane, cost, null, key));
    const getAdoptedRequests = (budgetName: string): ReservationRequest[] =>
      [...requestById.values()].filter((request) => request.budgetName === budgetName);
    let currentEpoch = 0;
    const memberOptions: PageMemberOptions = {
      pageLocks: pageProxy.locks,
      preferredIdentity: preferredIdentity && {
        id: preferredIdentity.id,
        ending: preferredIdentity.isTerminating,
      },
      getOpenRequests: adoptedReservations && getAdoptedRequests,
      onEpochStart: (identityId, epoch) => {
        currentEpoch = epoch;
        if (cancelledReservations?.identityId !== identityId || cancelledReservations.epoch !== epoch - 1)
          return [];
        return cancelledReservations.reservations.map(
          ({ id, budgetName, lane, cost }) =>
            new PageRequest(this, id, budgetName, lane, cost, null, undefined),
        );
      },
      recover: options.recover,
      label: options.label,
      shape: options.shape,
      inheritedState: options.inheritedState,
      onStorageCleared: (state) => batcher.sendMessage({ type: 'storage-cleared', state }),
    };
    this.member = await environment.bootMember(
      options,
      memberOptions,
      options.hasWebRtc ? pageProxy.dialer : undefined,
    );
    for (const request of requestById.values())
      request.service = this.member.getReservationService(request.budgetName);

    const snapshotPublisher = new SnapshotPublisher(this.member, batcher, environment.clock);
    this.snapshotPublisher = snapshotPublisher;
    this.member.onNotification((notification) => {
      // `Emitter` only logs the exception of a listener, which would leave the page with a stale snapshot.
      try {
        if (notification.type === 'changed') snapshotPublisher.scheduleFlush();
        else batcher.sendMessage({ type: 'notification', notification });
      } catch (error) {
        this.handleUncaughtError(error);
      }
    });
    snapshotPublisher.flushSnapshots();
    batcher.sendMessage({ type: 'started', epoch: currentEpoch });
  }

  private handleStartupError(error: unknown): void {
    if (error instanceof HeddleError)
      this.batcher.sendMessage({ type: 'failed', fault: serializeFault(error) });
    else this.handleUncaughtError(error);
  }

  /** Sends the changed snapshots before the response, so that the caller observes the effect of `request`. */
  private async handleRequest(id: number, request: WorkerRequest): Promise<void> {
    const response: MessageToPage = { type: 'response', id };
    try {
      response.value = await invokeMethod(this.member, request);
      if (request.method === 'openBudget') this.snapshotPublisher?.watchBudget(request.args[0]);
    } catch (error) {
      if (!(error instanceof HeddleError)) throw error;
      response.fault = serializeFault(error);
    }
    this.snapshotPublisher?.flushSnapshots();
    this.batcher.sendMessage(response);
  }
}
