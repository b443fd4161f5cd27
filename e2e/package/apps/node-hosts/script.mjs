import { joinCluster } from 'heddle';

await using cluster = await joinCluster(JSON.parse(process.argv[2]));
const api = await cluster.budget('api', { units: 4, renewAfterMs: 600_000 });
const reservation = await api.tryReserve('default');
reservation?.complete();
console.log(JSON.stringify({ isAdmitted: reservation !== null, webrtc: cluster.snapshot().webrtc }));
