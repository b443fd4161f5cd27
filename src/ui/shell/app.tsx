import { type ReactElement, useEffect, useState } from 'react';
import { HeddleProvider, useCluster } from '../../react/index.ts';
import { SessionContext, useThrottledState } from '../controls/session-context.ts';
import type { RoomConfig } from '../model/room.ts';
import { readSavedShape } from '../model/saved-work.ts';
import { ConsoleSession } from '../model/session.ts';
import { BalancesPanel } from '../panels/balances.tsx';
import { LatestEvents } from '../panels/events.tsx';
import { Guide } from '../panels/guide.tsx';
import { ManualWorkPanel } from '../panels/manual-work.tsx';
import { MeshPanel } from '../panels/mesh.tsx';
import { NetworkPresets } from '../panels/network.tsx';
import { DetailTabs } from './details.tsx';
import { OpenDialog } from './dialogs.tsx';
import { Header } from './header.tsx';
import { Notices } from './notices.tsx';
import { DisconnectedScreen, ErrorScreen, JoiningScreen } from './screens.tsx';
import { SessionResources } from './session-resources.tsx';
import { TabIdentity } from './tab-identity.ts';

export function App({ room }: { room: RoomConfig }): ReactElement {
  const [shape] = useState(() => readSavedShape(room));
  // `recover="manual"` keeps stranded units visible until the user clicks Recover.
  return (
    <HeddleProvider
      room={room.secret}
      signaling={room.signaling}
      token={room.token}
      recover="manual"
      shape={shape}
    >
      <RoomSession room={room} />
    </HeddleProvider>
  );
}

function RoomSession({ room }: { room: RoomConfig }): ReactElement {
  const { cluster, error } = useCluster();
  const [session, setSession] = useState<ConsoleSession>();
  useEffect(() => {
    if (!cluster) return;
    const newSession = new ConsoleSession(cluster, room);
    setSession(newSession);
    return () => newSession.close();
  }, [cluster, room]);

  if (error) return <ErrorScreen error={error} />;
  if (!session) return <JoiningScreen />;
  return (
    <SessionContext value={session}>
      <SessionResources />
      <TabIdentity />
      <ConsoleLayout />
    </SessionContext>
  );
}

function ConsoleLayout(): ReactElement {
  const { state, fault } = useThrottledState(({ cluster: { snapshot } }) => ({
    state: snapshot.state,
    fault: snapshot.fault,
  }));
  const rejection = useThrottledState(({ cluster }) => {
    const { rendezvous } = cluster.snapshot;
    return rendezvous.state === 'refused' ? rendezvous.fault : undefined;
  });
  const hasBudgets = useThrottledState(({ cluster }) => cluster.budgets.size > 0);
  if (state === 'left') return fault ? <ErrorScreen error={fault} /> : <DisconnectedScreen />;
  if (rejection && !hasBudgets) return <ErrorScreen error={rejection} />;
  return (
    <>
      <Header />
      <main className="console">
        <div className="notice-area">
          <Notices />
          <Guide />
        </div>
        <MeshPanel />
        <BalancesPanel />
        <div className="sidebar">
          <ManualWorkPanel />
          <NetworkPresets />
          <LatestEvents />
        </div>
        <DetailTabs />
      </main>
      <OpenDialog />
    </>
  );
}
