export { type ErrorCode, type Fault, HeddleError } from '../base/errors.ts';
export { booksOf } from '../protocol/books.ts';
export type * from '../protocol/budget-types.ts';
export { DEFAULT_LEASE_MS } from '../protocol/budget-types.ts';
export type * from '../protocol/client-types.ts';
export type * from '../protocol/cluster-types.ts';
export type {
  Decisions,
  DecisionsSnapshot,
  ElectOptions,
  LeaderContext,
  LockContext,
  LockOptions,
  MeterOptions,
  MeterReading,
} from '../protocol/decision-types.ts';
export {
  flattenLanes,
  type LaneLimits,
  type LaneRecord,
  type LaneSpec,
  nestLanes,
} from '../protocol/lanes.ts';
export { SECRET_LENGTH_MIN } from '../protocol/room-keys.ts';
export type { IceServer } from '../seam/dialer.ts';
export type { LinkShape, RendezvousStatus, Route } from '../seam/seam.ts';
export * from './budgets/budget-file.ts';
