import { execFileSync } from 'node:child_process';
import { getProgramPath } from '../../scripts/programs.ts';

const TABLE_NAME = 'inet heddle_test';

const runNftScript = (script: string): unknown =>
  execFileSync(getProgramPath('nft'), ['-f', '-'], { input: script });

/**
 * Drops packets that match any nftables expression in `matches`, such as `meta l4proto udp`. Returns a
 * function that removes the rules.
 */
export function dropPackets(...matches: string[]): () => void {
  if (!process.env.HEDDLE_NETNS) {
    throw new Error(
      'dropPackets modifies the firewall and requires HEDDLE_NETNS; run the test through scripts/netns.',
    );
  }
  const rules = matches.map((match) => `${match} drop\n`).join('');
  runNftScript(`table ${TABLE_NAME} {\nchain input {\ntype filter hook input priority 0\n${rules}}\n}\n`);
  return () => void runNftScript(`add table ${TABLE_NAME}\ndelete table ${TABLE_NAME}\n`);
}
