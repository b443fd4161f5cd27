'use client';

import {
  createContext,
  createElement,
  type ReactElement,
  type ReactNode,
  useCallback,
  useContext,
  useEffect,
  useMemo,
  useState,
  useSyncExternalStore,
} from 'react';
import type { Unsubscribe } from '../base/emitter.ts';
import { HeddleError } from '../base/errors.ts';
import type {
  Budget,
  BudgetSnapshot,
  BudgetSpec,
  Cluster,
  ClusterSnapshot,
  ElectOptions,
  JoinOptions,
  LeaderContext,
} from '../platform/browser/index.ts';
import { type ClusterState, createMembershipFactory, getMembershipRegistry } from './membership.ts';
import { RefCountedCache, type ResourceFactory } from './ref-counted-cache.ts';

export type { ClusterState };

export type BudgetState =
  | { status: 'opening'; budget?: undefined; error?: undefined }
  | { status: 'ready'; budget: Budget; error?: undefined }
  | { status: 'failed'; budget?: undefined; error: Error };

export interface HeddleProviderProps extends JoinOptions {
  children?: ReactNode;
}

const JOINING_STATE: ClusterState = { status: 'joining' };
const OPENING_STATE: BudgetState = { status: 'opening' };

const INFINITY_MARKER = '\0Infinity';

const ClusterContext = createContext<ClusterState | undefined>(undefined);

/**
 * Joins a room while mounted. Providers with equal `options` share one member. During server rendering it
 * joins no room, and `children` render with status `joining`. With `cluster`, it provides that one, and neither joins nor leaves.
 */
export function HeddleProvider(
  props: HeddleProviderProps | { cluster: Cluster; children?: ReactNode },
): ReactElement {
  return 'cluster' in props
    ? createElement(ExistingClusterProvider, props)
    : createElement(JoiningProvider, props);
}

function ExistingClusterProvider({
  cluster,
  children,
}: {
  cluster: Cluster;
  children?: ReactNode;
}): ReactElement {
  const value = useMemo((): ClusterState => ({ status: 'ready', cluster }), [cluster]);
  return createElement(ClusterContext.Provider, { value }, children);
}

function JoiningProvider({ children, ...options }: HeddleProviderProps): ReactElement {
  const cacheKey = JSON.stringify(
    Object.fromEntries(Object.entries(options).sort(([a], [b]) => (a < b ? -1 : 1))),
  );
  const subscribeToStore = useCallback(
    (listener: () => void) =>
      getMembershipRegistry().cache.subscribeToEntry(
        cacheKey,
        createMembershipFactory(JSON.parse(cacheKey)),
        listener,
      ),
    [cacheKey],
  );
  const clusterState = useSyncExternalStore(
    subscribeToStore,
    () => getMembershipRegistry().cache.getState(cacheKey) ?? JOINING_STATE,
    () => JOINING_STATE,
  );
  return createElement(ClusterContext.Provider, { value: clusterState }, children);
}

/** Returns the provider's `ClusterState`. Re-renders only when `status` changes. */
export function useCluster(): ClusterState {
  const state = useContext(ClusterContext);
  if (state) return state;
  throw new HeddleError(
    'invalid-argument',
    'A Heddle hook was called outside a provider; render its component inside <HeddleProvider>.',
  );
}

/** `JSON.stringify` would write `leaseMs: Infinity` as null. */
const encodeInfinity = (_key: string, value: unknown): unknown =>
  value === Number.POSITIVE_INFINITY ? INFINITY_MARKER : value;
const decodeInfinity = (_key: string, value: unknown): unknown =>
  value === INFINITY_MARKER ? Number.POSITIVE_INFINITY : value;

/** Opens a budget as `cluster.budget` does, with no timeout. `spec` is compared by value, so it may be an inline literal. */
export function useBudget(name: string, spec?: BudgetSpec): BudgetState {
  const { cluster, error } = useCluster();
  const cacheKey = JSON.stringify({ name, spec }, encodeInfinity);
  const [openResult, setOpenResult] = useState<{ cluster: Cluster; name: string; state: BudgetState }>();
  useEffect(() => {
    if (!cluster) return;
    const budgetArguments: { name: string; spec?: BudgetSpec } = JSON.parse(cacheKey, decodeInfinity);
    const controller = new AbortController();
    const { signal } = controller;
    const updateState = (state: BudgetState): void => {
      if (!signal.aborted) setOpenResult({ cluster, name: budgetArguments.name, state });
    };
    cluster
      .budget(budgetArguments.name, budgetArguments.spec, { signal, maxWaitMs: Number.POSITIVE_INFINITY })
      .then(
        (budget) => updateState({ status: 'ready', budget }),
        (error: Error) => updateState({ status: 'failed', error }),
      );
    return () => controller.abort();
  }, [cluster, cacheKey]);
  if (error) return { status: 'failed', error };
  return openResult && openResult.cluster === cluster && openResult.name === name
    ? openResult.state
    : OPENING_STATE;
}

interface SnapshotSource<Snapshot> {
  snapshot(): Snapshot;
  subscribe(listener: () => void): Unsubscribe;
}

function useSnapshot<Snapshot>(source: SnapshotSource<Snapshot> | undefined): Snapshot | undefined {
  const subscribeToStore = useCallback(
    (listener: () => void) => source?.subscribe(listener) ?? (() => {}),
    [source],
  );
  return useSyncExternalStore(
    subscribeToStore,
    () => source?.snapshot(),
    () => undefined,
  );
}

/** Subscribes to `cluster.snapshot()`. Returns undefined until the room is joined. */
export function useClusterSnapshot(): ClusterSnapshot | undefined {
  return useSnapshot(useCluster().cluster);
}

/** Subscribes to `budget.snapshot()`. Returns undefined while `budget` is undefined. */
export function useBudgetSnapshot(budget: Budget | undefined): BudgetSnapshot | undefined {
  return useSnapshot(budget);
}

const claimCacheByCluster = new WeakMap<Cluster, RefCountedCache<unknown>>();

/** Holds a claim (a candidacy or a share of slots) while any mounted component uses `cacheKey`, and returns its state. */
function useClaim<State>(
  cacheKey: string,
  createFactory: (cluster: Cluster) => ResourceFactory<State | null>,
): State | null {
  const { cluster } = useCluster();
  const subscribeToStore = useCallback(
    (listener: () => void) => {
      if (cluster?.snapshot().state !== 'joined') return () => {};
      const claimCache = claimCacheByCluster.get(cluster) ?? new RefCountedCache(0);
      claimCacheByCluster.set(cluster, claimCache);
      return claimCache.subscribeToEntry(cacheKey, createFactory(cluster), listener);
    },
    [cluster, cacheKey, createFactory],
  );
  return useSyncExternalStore(
    subscribeToStore,
    () => ((cluster && claimCacheByCluster.get(cluster)?.getState(cacheKey)) as State | undefined) ?? null,
    () => null,
  );
}

/**
 * Makes this member a candidate in election `name` while mounted. Returns `{ term, signal }` while it is the leader,
 * and otherwise null. `signal` aborts before the next render. The `options` of the first mounted component apply.
 */
export function useLeader(name: string, options: ElectOptions = {}): LeaderContext | null {
  const optionsJson = JSON.stringify(options);
  const createFactory = useCallback(
    (cluster: Cluster): ResourceFactory<LeaderContext | null> =>
      (publishState) =>
        cluster.elect(name, JSON.parse(optionsJson), async (context) => {
          if (context.signal.aborted) return;
          publishState(context);
          await new Promise((resolve) => context.signal.addEventListener('abort', resolve, { once: true }));
          publishState(null);
        }),
    [name, optionsJson],
  );
  return useClaim(`leader ${name}`, createFactory);
}

/** Requests a share of slots `0..count-1` while mounted. Returns null until one is assigned, and while disconnected. */
export function useSlots(count: number): readonly number[] | null {
  const createFactory = useCallback(
    (cluster: Cluster): ResourceFactory<readonly number[] | null> =>
      (publishState) => {
        const isJoined = (): boolean => cluster.snapshot().state === 'joined';
        let publishedSlotsKey: string | undefined;
        const publishSlots = (): void => {
          const slots = isJoined() ? cluster.slots(count) : null;
          const slotsKey = slots?.join();
          if (slotsKey === publishedSlotsKey) return;
          publishedSlotsKey = slotsKey;
          publishState(slots);
        };
        publishSlots();
        const unsubscribe = cluster.subscribe(publishSlots);
        return () => {
          unsubscribe();
          if (isJoined()) cluster.releaseSlots(count);
        };
      },
    [count],
  );
  return useClaim(`slots ${count}`, createFactory);
}
