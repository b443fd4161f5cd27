import type { Fault } from '../base/errors.ts';
import type { DialOptions, DirectLink, IceServer, LinkEvents } from '../seam/dialer.ts';
import type { LinkShape } from '../seam/seam.ts';
import type { BudgetSnapshot } from './budget-types.ts';
import type { ClusterSnapshot } from './cluster-types.ts';
import type { InheritedState } from './inherited-state.ts';
import type { MemberCommands, MemberNotification, MemberRequests } from './member-port.ts';
import type { Timestamp } from './timestamp.ts';

/**
 * The messages of one `postMessage` call. A reservation message is an opcode followed by its fields, because
 * structured cloning is much faster for primitives than for objects. Any other message is one object.
 */
export type MessageBatch = unknown[];

/** A number stands for the previous batch with other request ids; see `BatchCodec`. */
export type EncodedBatch = MessageBatch | number;

/** Page to worker. Fields: request id, budget name, lane, cost, `maxWaitMs`, key. */
export const REQUEST_OPCODE = 0;
/** Page to worker. Field: request id. */
export const WITHDRAW_OPCODE = 1;
/** Page to worker. Fields: request id, cost. */
export const SETTLE_OPCODE = 2;
/** Worker to page. Field: request id. */
export const ADMIT_OPCODE = 3;
/** Page to worker, only if the budget counts starts. Fields: request id, `WorkStage`. */
export const PROGRESS_OPCODE = 4;
/** Page to worker: the next messages are the parts of one joint request. Field: their count. */
export const JOINT_OPCODE = 5;

/** The name of the member's dedicated worker. In any other scope, its script only registers `INLINE_WORKER_KEY`. */
export const WORKER_NAME = 'heddle';
export const INLINE_WORKER_KEY = Symbol.for('heddle.spawnInlineWorker');
export type InlineWorkerRegistry = { [INLINE_WORKER_KEY]?: () => WorkerHandle };

/** The part of `Worker` that the page uses. */
export interface WorkerHandle {
  onmessage: ((event: { data: EncodedBatch }) => void) | null;
  onerror: ((event: { message: string }) => void) | null;
  postMessage(batch: EncodedBatch): void;
  terminate(): void;
}

export interface WorkerStartOptions {
  room: string;
  signaling?: string | undefined;
  token?: string | undefined;
  label?: string | undefined;
  shape?: LinkShape | undefined;
  iceServers?: IceServer[] | undefined;
  recover: 'automatic' | 'manual';
  hasWebRtc: boolean;
  /** The identity to claim first. With `isTerminating`, the worker waits for its previous holder's locks. */
  preferredIdentity: { id: string; isTerminating: boolean } | undefined;
  /** The page's open reservations. Defined only if this worker replaces a terminated one. */
  adoptedReservations: ReservationRecord[] | undefined;
  cancelledReservations: CancelledReservations | undefined;
  /** Defined only if this worker replaces one that sent `storage-cleared`. */
  inheritedState: InheritedState | undefined;
}

export interface ReservationRecord {
  id: number;
  budgetName: string;
  lane: string;
  cost: number;
  key?: string | undefined;
}

/** The open reservations with `cancelOnReload` of an unloaded page. They apply only to the next epoch of `identityId`. */
export interface CancelledReservations {
  identityId: string;
  epoch: number;
  reservations: ReservationRecord[];
}

type MethodCall<Methods> = {
  [Method in keyof Methods]: Methods[Method] extends (...args: infer Args) => unknown
    ? { method: Method; args: Args }
    : never;
}[keyof Methods];

/** A call of a member method that has no response. */
export type WorkerCommand = MethodCall<MemberCommands>;
/** A call of a member method to which the worker sends a `response`. */
export type WorkerRequest = MethodCall<MemberRequests>;

export type MessageToWorker =
  | { type: 'start'; options: WorkerStartOptions }
  /** The reply to `storage-cleared`: the member must return its units and leave. */
  | { type: 'retire' }
  /** A reading of the page's monotonic clock, whose origin differs from the worker's. */
  | { type: 'page-time'; nowMs: number }
  | ({ type: 'command' } & WorkerCommand)
  | ({ type: 'request'; id: number } & WorkerRequest)
  | { type: 'lock-result'; id: number; isAcquired: boolean; fault?: Fault }
  | ({ type: 'link'; id: number } & MethodCall<LinkEvents>);

/** The messages that `PageServices` handles. */
export type PageServiceMessage =
  | { type: 'acquire-lock'; id: number; lockName: string }
  | { type: 'release-lock'; lockName: string }
  | { type: 'dial'; id: number; options: DialOptions }
  | ({ type: 'link'; id: number } & MethodCall<DirectLink>);

/** The messages that report the state of the worker. */
export type WorkerLifecycleMessage =
  /** The worker holds Web Lock `lockName` for its lifetime, so the page acquires it when the worker terminates. */
  | { type: 'alive'; lockName: string }
  | { type: 'started'; epoch: number }
  /** The identity's record is gone. The worker admits nothing more, and the page starts another with `state`. */
  | { type: 'storage-cleared'; state: InheritedState }
  /** The reply to `retire`: the member has left, and the page terminates the worker. */
  | { type: 'retired' }
  /** Startup failed, or an unexpected exception occurred. The page terminates the worker and does not replace it. */
  | { type: 'failed'; fault: Fault };

export type MessageToPage =
  | WorkerLifecycleMessage
  | PageServiceMessage
  | { type: 'response'; id: number; value?: unknown; fault?: Fault }
  | { type: 'reject-reservation'; id: number; fault: Fault | null }
  | { type: 'cluster-snapshot'; snapshot: ClusterSnapshot }
  /** `genesis` is undefined if the budget is deleted. */
  | { type: 'budget-snapshot'; snapshot: BudgetSnapshot; genesis: string | undefined }
  /** The lease deadline, on the page's clocks, of the budget's admissions that follow this message. */
  | { type: 'lease-deadline'; budgetName: string; deadline: Timestamp | undefined }
  | { type: 'notification'; notification: MemberNotification };

/** Calls `target[method](...args)` for a call received from the other thread. */
export function invokeMethod(target: object, { method, args }: { method: string; args: unknown[] }): unknown {
  return (target as Record<string, (...args: unknown[]) => unknown>)[method]?.(...args);
}
