import type { Clock } from '../../base/clock.ts';
import { Emitter } from '../../base/emitter.ts';
import { waitUntil } from '../../base/wait-until.ts';
import type { MemberNotification } from '../../protocol/member-port.ts';
import { WITHDRAW_OPCODE } from '../../protocol/worker-messages.ts';
import type { WorkerConnection } from './worker-connection.ts';

/**
 * The workers whose storage was cleared. Each runs beside its replacement until its open reservations have settled
 * and its units are returned. It has no WebRTC links, and the page sends its waiting requests to the replacement.
 */
export class RetiringWorkers {
  private readonly connections = new Set<WorkerConnection>();
  private readonly terminations = new Emitter();
  private readonly clock: Clock;
  private readonly onLeaseExpired: (notification: MemberNotification) => void;

  constructor(clock: Clock, onLeaseExpired: (notification: MemberNotification) => void) {
    this.clock = clock;
    this.onLeaseExpired = onLeaseExpired;
  }

  retireWorker(connection: WorkerConnection): void {
    const terminateWorker = (): void => {
      connection.terminateWorker();
      this.connections.delete(connection);
      this.terminations.emit();
    };
    this.connections.add(connection);
    connection.redirectEvents({
      onStart() {},
      onStorageCleared() {},
      onAdmission: (requestId) => connection.batcher.getPendingBatch().push(WITHDRAW_OPCODE, requestId),
      onMessage: (message) => {
        if (message.type !== 'notification') return;
        const { notification } = message;
        if (notification.type === 'event' && notification.event.type === 'LeaseExpired')
          this.onLeaseExpired(notification);
      },
      onTermination: terminateWorker,
      onFailure: terminateWorker,
    });
    connection.batcher.sendMessage({ type: 'retire' });
  }

  /** Resolves when every worker has terminated, or after `timeoutMs`. */
  async waitForTermination(timeoutMs: number): Promise<void> {
    await waitUntil(this.terminations, () => this.connections.size === 0, this.clock, timeoutMs);
  }
}
