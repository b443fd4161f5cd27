import { joinCluster } from 'heddle';

Object.assign(globalThis, { joinCluster, budgets: {} });

async function evaluateRoutine({ data: { source, argument }, ports: [replyPort] }) {
  try {
    replyPort.postMessage({ value: await new Function(`return ${source}`)()(argument) });
  } catch (error) {
    replyPort.postMessage({ error: error.stack });
  }
}

self.onmessage = evaluateRoutine;
self.onconnect = ({ ports: [port] }) => {
  port.onmessage = evaluateRoutine;
};
