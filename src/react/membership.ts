import { type Cluster, type JoinOptions, joinCluster } from '../platform/browser/index.ts';
import { RefCountedCache, type ResourceFactory } from './ref-counted-cache.ts';

export type ClusterState =
  | { status: 'joining'; cluster?: undefined; error?: undefined }
  | { status: 'ready'; cluster: Cluster; error?: undefined }
  | { status: 'failed'; cluster?: undefined; error: Error };

/** The delay from the last unmount to `leave()`. It lets a hot update fetch its modules and mount a new root. */
const LEAVE_DELAY_MS = 1_000;

interface MembershipRegistry {
  cache: RefCountedCache<ClusterState>;
  /** A join awaits the room's pending `leave()`, so that the new member resumes the same identity. */
  pendingLeaveByRoom: Map<string, Promise<void>>;
}

const REGISTRY_KEY = Symbol.for('heddle.react.membershipRegistry');

/** The registry is stored on `globalThis`, because a hot update may evaluate this module again. */
export function getMembershipRegistry(): MembershipRegistry {
  const globalScope = globalThis as { [REGISTRY_KEY]?: MembershipRegistry };
  globalScope[REGISTRY_KEY] ??= { cache: new RefCountedCache(LEAVE_DELAY_MS), pendingLeaveByRoom: new Map() };
  return globalScope[REGISTRY_KEY];
}

export function createMembershipFactory(options: JoinOptions): ResourceFactory<ClusterState> {
  return (publishState) => {
    const { pendingLeaveByRoom } = getMembershipRegistry();
    const pendingJoin = Promise.resolve(pendingLeaveByRoom.get(options.room)).then(() =>
      joinCluster(options),
    );
    pendingJoin.then(
      (cluster) => publishState({ status: 'ready', cluster }),
      (error: Error) => publishState({ status: 'failed', error }),
    );
    return () => {
      const pendingLeave = pendingJoin
        .then((cluster) => cluster.leave())
        // No mounted component can receive the error. Units that were not returned stay recoverable.
        .catch(() => {})
        .then(() => {
          if (pendingLeaveByRoom.get(options.room) === pendingLeave) pendingLeaveByRoom.delete(options.room);
        });
      pendingLeaveByRoom.set(options.room, pendingLeave);
    };
  };
}
