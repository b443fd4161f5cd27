import * as Tabs from '@radix-ui/react-tabs';
import {
  Activity,
  ChartGantt,
  DoorOpen,
  Gauge,
  ListTree,
  SlidersHorizontal,
  Users,
  Vote,
} from 'lucide-react';
import type { ReactElement } from 'react';
import { useDraft } from '../controls/use-draft.ts';
import { DecisionsPanel } from '../panels/decisions.tsx';
import { GeneratorsPanel } from '../panels/generators.tsx';
import { LanesPanel } from '../panels/lanes.tsx';
import { MembersPanel } from '../panels/members.tsx';
import { NetworkPanel } from '../panels/network.tsx';
import { OperatePanel } from '../panels/operate.tsx';
import { RoomsPanel } from '../panels/rooms.tsx';
import { TimelinePanel } from '../panels/timeline.tsx';

const PANELS = [
  { name: 'Lanes', Icon: ListTree, Panel: LanesPanel },
  { name: 'Members', Icon: Users, Panel: MembersPanel },
  { name: 'Generators', Icon: Activity, Panel: GeneratorsPanel },
  { name: 'Network', Icon: SlidersHorizontal, Panel: NetworkPanel },
  { name: 'Timeline', Icon: ChartGantt, Panel: TimelinePanel },
  { name: 'Decisions', Icon: Vote, Panel: DecisionsPanel },
  { name: 'Rooms', Icon: DoorOpen, Panel: RoomsPanel },
  { name: 'Operate', Icon: Gauge, Panel: OperatePanel },
];

export function DetailTabs(): ReactElement {
  const [panelName, setPanelName] = useDraft('panel', 'Lanes');
  return (
    <Tabs.Root className="card details" value={panelName} onValueChange={setPanelName}>
      <h2 className="visually-hidden">Details</h2>
      <Tabs.List className="tabs" aria-label="Details">
        {PANELS.map(({ name, Icon }) => (
          <Tabs.Trigger key={name} value={name}>
            <Icon aria-hidden />
            {name}
          </Tabs.Trigger>
        ))}
      </Tabs.List>
      {PANELS.map(({ name, Panel }) => (
        <Tabs.Content key={name} value={name} className="tab-panel">
          <Panel />
        </Tabs.Content>
      ))}
    </Tabs.Root>
  );
}
