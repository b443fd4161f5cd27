import { memo, type ReactElement } from 'react';
import { getDisplayName } from '../model/display-identity.ts';
import { selectLiveBudget } from '../model/selectors.ts';
import { useSession, useThrottledState } from './session-context.ts';

/** The `target` value that selects all console tabs of this browser. It is not a valid member id. */
const ALL_TABS = '*';

/** Returns the member ids of this browser's console tabs in the room, with the local id first. */
export function useTabIds(): string[] {
  const { self } = useSession().cluster;
  return useThrottledState(({ cluster }) => [
    self,
    ...[...cluster.tabs.keys()].filter((id) => id !== self).sort(),
  ]);
}

export function resolveTargetIds(target: string, tabIds: string[]): string[] {
  return target === ALL_TABS ? tabIds : [target];
}

export function TabOptions({ ids: [self, ...otherIds] }: { ids: string[] }): ReactElement {
  return (
    <>
      <option value={self}>This tab</option>
      {otherIds.map((id) => (
        <option key={id} value={id}>
          {getDisplayName(id)}
        </option>
      ))}
      {otherIds.length > 0 && <option value={ALL_TABS}>All {otherIds.length + 1} tabs</option>}
    </>
  );
}

/** Returns the paths of the selected budget's leaf lanes. */
export function useLeafLaneNames(): string[] {
  return useThrottledState((state) =>
    (selectLiveBudget(state)?.lanes ?? []).filter(({ leaf }) => leaf).map(({ lane }) => lane),
  );
}

export const NameOptions = memo(function NameOptions({
  names,
}: {
  names: readonly string[];
}): ReactElement[] {
  return names.map((name) => (
    <option key={name} value={name}>
      {name}
    </option>
  ));
});
