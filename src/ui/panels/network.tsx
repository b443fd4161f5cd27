import { Dices, HeartPulse, Snail, Split, WifiOff } from 'lucide-react';
import type { ReactElement } from 'react';
import type { LinkShape } from '../../platform/browser/index.ts';
import { Button } from '../controls/button.tsx';
import { Card, Subsection } from '../controls/containers.tsx';
import { SegmentedControl, Slider } from '../controls/fields.tsx';
import { MemberLabel } from '../controls/member-label.tsx';
import { resolveTargetIds, TabOptions, useTabIds } from '../controls/pickers.tsx';
import { useSession, useThrottledState } from '../controls/session-context.ts';
import { Table } from '../controls/tables.tsx';
import { useDraft } from '../controls/use-draft.ts';
import { getDisplayName } from '../model/display-identity.ts';
import { describeLinkConditions } from '../model/link-conditions.ts';
import { formatCount, formatQuantity } from '../model/numbers.ts';
import { LOSSY_LINK, OFFLINE_LINK, SLOW_LINK } from '../model/presets.ts';

/**
 * Returns the ids selected by `networkTarget`, the link shape of the first, and a function that updates all
 * their shapes.
 */
function useNetworkTargets(): {
  targetIds: string[];
  shape: LinkShape;
  updateShapes(transformShape: (shape: LinkShape) => LinkShape): void;
} {
  const session = useSession();
  const targetIds = resolveTargetIds(
    useThrottledState(({ view }) => view.networkTarget),
    useTabIds(),
  );
  const shape = useThrottledState(({ cluster }) => cluster.tabs.get(targetIds[0] ?? '')?.shape ?? {});
  const updateShapes = (transformShape: (shape: LinkShape) => LinkShape): void => {
    for (const id of targetIds)
      session.tabCoordinator.setLinkShape(
        id,
        transformShape(session.stores.cluster.getState().tabs.get(id)?.shape ?? {}),
      );
  };
  return { targetIds, shape, updateShapes };
}

function TargetPicker({ label }: { label: string }): ReactElement {
  const { stores } = useSession();
  const target = useThrottledState(({ view }) => view.networkTarget);
  return (
    <select
      className="small"
      aria-label={label}
      value={target}
      onChange={(event) => stores.view.setState({ networkTarget: event.target.value })}
    >
      <TabOptions ids={useTabIds()} />
    </select>
  );
}

export function NetworkPresets(): ReactElement {
  const { tabCoordinator } = useSession();
  const { targetIds, shape, updateShapes } = useNetworkTargets();
  const impairedIds = useThrottledState(({ cluster }) =>
    [...cluster.tabs].filter(([, tab]) => describeLinkConditions(tab.shape)).map(([id]) => id),
  );
  const otherImpairedIds = impairedIds.filter((id) => !targetIds.includes(id));
  const isTargetImpaired = otherImpairedIds.length < impairedIds.length;
  const createPresetHandler = (preset: LinkShape) => () =>
    updateShapes(({ cutFrom }) => ({ ...preset, cutFrom }));
  return (
    <Card title="Network" className="network-presets" actions={<TargetPicker label="Tab to shape" />}>
      <div className="preset-buttons">
        <Button icon={Snail} onClick={createPresetHandler(SLOW_LINK)}>
          Slow
        </Button>
        <Button icon={Dices} onClick={createPresetHandler(LOSSY_LINK)}>
          Lossy
        </Button>
        <Button icon={WifiOff} onClick={createPresetHandler(OFFLINE_LINK)}>
          Offline
        </Button>
        <Button
          icon={HeartPulse}
          variant={impairedIds.length > 0 ? 'primary' : undefined}
          title="Restore the links of the chosen tab or, if it has no faults, of every tab"
          onClick={() => tabCoordinator.restoreLinks(isTargetImpaired ? targetIds : impairedIds)}
        >
          Heal
        </Button>
      </div>
      <div className="status-row">
        <p className="outcome-message" role="status">
          {targetIds.length > 1
            ? `${impairedIds.length} of ${targetIds.length} tabs impaired.`
            : `Link: ${describeLinkConditions(shape) || 'no faults'}.`}
        </p>
        {otherImpairedIds.length > 0 && (
          <Button isSmall variant="tertiary" onClick={() => tabCoordinator.restoreLinks(impairedIds)}>
            Restore {formatQuantity(impairedIds.length, 'tab')}
          </Button>
        )}
      </div>
    </Card>
  );
}

export function NetworkPanel(): ReactElement {
  return (
    <div className="columns network-columns">
      <LinkSliders />
      <PartitionEditor />
    </div>
  );
}

/** Values of `bytesPerSecond` in descending order; undefined means unlimited. */
const BANDWIDTH_OPTIONS = [undefined, 1_000_000, 250_000, 100_000, 50_000, 20_000, 10_000, 5_000, 2_000];

function LinkSliders(): ReactElement {
  const { shape, updateShapes } = useNetworkTargets();
  const { latencyMs = 0, jitterMs = 0, lossRate = 0, bytesPerSecond } = shape;
  const setShapeFields = (fields: LinkShape): void =>
    updateShapes((previousShape) => ({ ...previousShape, ...fields }));
  const lossPercent = Math.round(lossRate * 100);
  return (
    <Subsection title="Shape a link" actions={<TargetPicker label="Tab to tune" />}>
      <p className="hint">
        Applies to all that the tab sends and receives: direct, relayed and to the server.
      </p>
      <Slider
        label="Delay"
        value={latencyMs}
        valueText={`${latencyMs} ms`}
        max={1_000}
        step={10}
        onChange={(value) => setShapeFields({ latencyMs: value })}
      />
      <Slider
        label="Jitter"
        value={jitterMs}
        valueText={`${jitterMs} ms`}
        max={500}
        step={10}
        onChange={(value) => setShapeFields({ jitterMs: value })}
      />
      <Slider
        label="Loss"
        value={lossPercent}
        valueText={`${lossPercent}%`}
        max={100}
        onChange={(value) => setShapeFields({ lossRate: value / 100 })}
      />
      <Slider
        label="Bandwidth limit"
        value={Math.max(0, BANDWIDTH_OPTIONS.indexOf(bytesPerSecond))}
        valueText={bytesPerSecond ? `${formatCount(bytesPerSecond / 1_000)} kB/s` : 'none'}
        max={BANDWIDTH_OPTIONS.length - 1}
        onChange={(index) => setShapeFields({ bytesPerSecond: BANDWIDTH_OPTIONS[index] })}
      />
    </Subsection>
  );
}

const PARTITION_LABELS = { A: 'A', B: 'B', C: 'C' };
type PartitionLabel = keyof typeof PARTITION_LABELS;
const NO_SELECTED_PARTITIONS = {};

function PartitionEditor(): ReactElement {
  const session = useSession();
  const tabIds = useTabIds();
  const conditions = useThrottledState(({ cluster }) =>
    tabIds.map((id) => describeLinkConditions(cluster.tabs.get(id)?.shape ?? {})),
  );
  const remoteMemberIds = useThrottledState(({ cluster: { snapshot, tabs } }) =>
    snapshot.peers.map(({ id }) => id).filter((id) => !tabs.has(id)),
  );
  const [selectedPartitions, setSelectedPartitions] = useDraft<Record<string, PartitionLabel>>(
    'network/sides',
    NO_SELECTED_PARTITIONS,
  );
  const getPartition = (id: string): PartitionLabel =>
    selectedPartitions[id] ?? (tabIds.indexOf(id) < tabIds.length / 2 ? 'A' : 'B');
  const partitionByMember = new Map([...tabIds, ...remoteMemberIds].map((id) => [id, getPartition(id)]));
  const actions = (
    <>
      <Button
        isSmall
        icon={Split}
        disabled={new Set(partitionByMember.values()).size < 2}
        onClick={() => session.tabCoordinator.partitionMembers(partitionByMember)}
      >
        Split
      </Button>
      <Button isSmall icon={HeartPulse} onClick={() => session.tabCoordinator.restoreLinks(tabIds)}>
        Restore all
      </Button>
    </>
  );
  const headerCells = (
    <>
      <th>Tab</th>
      <th>Link</th>
      <th className="actions-cell">Side</th>
    </>
  );
  return (
    <Subsection title="Split into sides" actions={actions}>
      <p className="hint">
        Members on different sides hear nothing from each other.
        {remoteMemberIds.length > 0 &&
          ` ${formatQuantity(remoteMemberIds.length, 'member')} that this browser cannot steer will stay on side A.`}
      </p>
      <Table label="Tabs of this browser" headerCells={headerCells}>
        {tabIds.map((id, index) => (
          <tr key={id}>
            <th scope="row">
              <MemberLabel id={id} />
            </th>
            <td className="wrap-text">{conditions[index] || 'no faults'}</td>
            <td className="actions-cell">
              <SegmentedControl
                label={`Side of ${getDisplayName(id)}`}
                value={getPartition(id)}
                options={PARTITION_LABELS}
                onChange={(partition) => setSelectedPartitions({ ...selectedPartitions, [id]: partition })}
              />
            </td>
          </tr>
        ))}
      </Table>
    </Subsection>
  );
}
