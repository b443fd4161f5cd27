// @refresh reset
import { HeddleProvider, useBudget, useBudgetSnapshot, useCluster, useLeader } from 'heddle/react';

function Status() {
  const { cluster } = useCluster();
  const snapshot = useBudgetSnapshot(useBudget('api', { units: 100, leaseMs: Infinity }).budget);
  const isLeader = useLeader('leader');
  return (
    <main>
      <h1>Edit 0</h1>
      <output>{snapshot && isLeader && `${cluster.self} leads and holds ${snapshot.books.free}`}</output>
    </main>
  );
}

export function App({ room, signaling }) {
  return (
    <HeddleProvider room={room} signaling={signaling}>
      <Status />
    </HeddleProvider>
  );
}
