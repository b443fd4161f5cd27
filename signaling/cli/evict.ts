import type { Command } from 'commander';
import {
  createTemporaryMemberCommand,
  runAsTemporaryMember,
  type TemporaryMemberFlags,
} from './temporary-member.ts';

function evictPeer(peerId: string, flags: TemporaryMemberFlags): Promise<void> {
  return runAsTemporaryMember(flags, async (cluster) => {
    // `evict` refuses only the live members that are known, so the server's roster must have arrived.
    await cluster.listBudgets();
    await cluster.evict(peerId);
    return `Evicted ${peerId}.`;
  });
}

export function createEvictCommand(): Command {
  return createTemporaryMemberCommand('evict')
    .description('end the leases of a member that has stopped')
    .argument('<peer>', 'the id of the member, as "heddle status" prints it')
    .action(evictPeer);
}
