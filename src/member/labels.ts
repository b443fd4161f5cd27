import { LABEL_LENGTH_MAX } from '../protocol/limits.ts';
import type { PeerMultiplexer, PeerState } from '../replication/peer-multiplexer.ts';

/** A channel with no messages, whose summary in each heartbeat is the member's label. */
const LABEL_CHANNEL = 'l';

export function publishLabel(multiplexer: PeerMultiplexer, label: string): void {
  multiplexer.openChannel(LABEL_CHANNEL, { getSummary: () => label, handleSummary() {}, handleMessage() {} });
}

export function getPeerLabel({ lastHeartbeat }: PeerState): string | undefined {
  const label = lastHeartbeat?.summaries.get(LABEL_CHANNEL);
  return typeof label === 'string' ? label.slice(0, LABEL_LENGTH_MAX) : undefined;
}
