import nodeCluster from 'node:cluster';
import { joinCluster } from 'heddle';

const { options, spec, url } = JSON.parse(process.argv[2]);
if (nodeCluster.isPrimary) {
  const forkWorker = () => console.log(nodeCluster.fork().process.pid);
  for (let workerCount = 0; workerCount < 4; workerCount++) forkWorker();
  nodeCluster.on('exit', forkWorker);
} else {
  const cluster = await joinCluster(options);
  const limitedFetch = (await cluster.budget('api', spec)).wrapFetch('default');
  const runRequestLoop = async () => {
    for (;;) await (await limitedFetch(`${url}/?memberId=${process.pid}`)).text();
  };
  await Promise.all(Array.from({ length: 8 }, runRequestLoop));
}
