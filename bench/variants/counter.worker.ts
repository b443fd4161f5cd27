/** A minimal SharedWorker limiter: decrements an in-memory counter and replies to each message. */
let remainingUnits = Number.MAX_SAFE_INTEGER;

self.addEventListener('connect', (event) => {
  const [port] = (event as MessageEvent).ports;
  port.onmessage = () => port.postMessage(remainingUnits-- > 0);
});
