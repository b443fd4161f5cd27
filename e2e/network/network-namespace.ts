import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { getProgramPath } from '../../scripts/programs.ts';
import { createTempDirectory } from '../support/processes.ts';

/** IP address that `scripts/netns` assigns to this namespace. */
export const HOST_ADDRESS = '10.99.0.1';

/**
 * Creates a network namespace linked to this one by a veth pair. `launcherPath` is a script that launches
 * Chromium in it. Disposal deletes the namespace.
 */
export async function createNetworkNamespace(
  subnetIndex: number,
): Promise<Disposable & { launcherPath: string }> {
  assert(process.env.HEDDLE_NETNS, 'HEDDLE_NETNS is not set; run this through scripts/netns.');
  const namespaceProcess = spawn('unshare', ['--net', 'sh', '-c', 'echo ready; exec cat']);
  await once(namespaceProcess.stdout, 'data');
  const nsenterPrefix = `nsenter --target ${namespaceProcess.pid} --net`;
  execFileSync('sh', [
    '-ec',
    `sysctl -qw net.ipv4.ip_forward=0
    ip link add veth${subnetIndex} type veth peer name eth0 netns ${namespaceProcess.pid}
    ip address add 10.99.${subnetIndex}.1/24 dev veth${subnetIndex}
    ip link set veth${subnetIndex} up
    ${nsenterPrefix} ip address add 10.99.${subnetIndex}.2/24 dev eth0
    ${nsenterPrefix} ip link set eth0 up
    ${nsenterPrefix} ip link set lo up
    ${nsenterPrefix} ip route add default via 10.99.${subnetIndex}.1`,
  ]);
  const launcherPath = join(createTempDirectory(), 'chromium');
  writeFileSync(launcherPath, `#!/bin/sh\nexec ${nsenterPrefix} ${getProgramPath('chromium')} "$@"\n`, {
    mode: 0o700,
  });
  return { launcherPath, [Symbol.dispose]: () => void namespaceProcess.kill() };
}
