import { joinCluster } from 'heddle';

export async function POST(request) {
  const cluster = await joinCluster(await request.json());
  try {
    await (await cluster.budget('api')).run('default', () => {});
    return Response.json({ webrtc: cluster.snapshot().webrtc });
  } finally {
    await cluster.leave();
  }
}
