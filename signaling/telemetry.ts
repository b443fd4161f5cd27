import { Counter, collectDefaultMetrics, Gauge, Registry } from '@prometheus-io/client';
import { type Logger, pino } from 'pino';
import type { Settings } from './options.ts';

/** Log individual fields only: requests, `hello` messages and settings objects contain secrets. */
export interface Telemetry {
  log: Logger;
  registry: Registry;
  rejectedConnections: Counter<'reason'>;
  droppedMessages: Counter<'reason'>;
  relayedBytes: Counter;
  arbiterMessages: Counter;
  storeErrors: Counter;
  registerGauge(name: string, help: string, readValue: () => number): void;
}

export function createTelemetry(level: Settings['logLevel']): Telemetry {
  const registry = new Registry();
  const registers = [registry];
  const createCounter = <Label extends string>(
    name: string,
    help: string,
    labelNames: Label[] = [],
  ): Counter<Label> => new Counter({ name: `heddle_${name}_total`, help, labelNames, registers });
  collectDefaultMetrics({ register: registry, eventLoopMonitoringPrecision: 100 });
  return {
    log: pino({ level }, process.stderr),
    registry,
    rejectedConnections: createCounter('refusals', 'Connections rejected or terminated by the server.', [
      'reason',
    ]),
    droppedMessages: createCounter('dropped', 'Messages dropped.', ['reason']),
    relayedBytes: createCounter('relayed_bytes', 'Bytes of encrypted packets received for relaying.'),
    arbiterMessages: createCounter('arbiter_messages', 'Messages from members to the arbiter.'),
    storeErrors: createCounter('store_errors', "Failed calls to the arbiter's store."),
    registerGauge(name, help, readValue) {
      new Gauge({
        name: `heddle_${name}`,
        help,
        registers,
        collect() {
          this.set(readValue());
        },
      });
    },
  };
}
