import { readFileSync } from 'node:fs';

/**
 * Returns the bytes transmitted on all interfaces of the network namespace, including headers and server traffic.
 * Outside a private namespace it is undefined, because the counters would include the traffic of other processes.
 */
export function readTransmittedBytes(): number | undefined {
  if (!process.env.HEDDLE_NETNS) return undefined;
  const interfaces = readFileSync('/proc/self/net/dev', 'utf8').trim().split('\n').slice(2);
  return interfaces.reduce((sum, line) => sum + Number(line.trim().split(/[:\s]+/)[9]), 0);
}
