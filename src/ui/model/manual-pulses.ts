import * as v from 'valibot';
import type { Cluster } from '../../platform/browser/index.ts';

export const PulseStatusSchema = v.object({
  name: v.string(),
  everyMs: v.number(),
  runCount: v.number(),
  /** The wall time of this tab's last run, or 0. */
  lastRunAtMs: v.number(),
});
export type PulseStatus = v.InferOutput<typeof PulseStatusSchema>;

/** The pulses that this tab runs. Each routine only counts its runs. */
export class ManualPulses {
  private readonly pulsesByName = new Map<string, { status: PulseStatus; stop(): void }>();
  private readonly cluster: Cluster;
  private readonly onChange: () => void;

  constructor(cluster: Cluster, onChange: () => void) {
    this.cluster = cluster;
    this.onChange = onChange;
  }

  listStatuses(): PulseStatus[] {
    return [...this.pulsesByName.values()].map(({ status }) => ({ ...status }));
  }

  /** Replaces this tab's pulse `name`, if it has one. */
  startPulse(name: string, everyMs: number): void {
    this.stopPulse(name);
    const status = { name, everyMs, runCount: 0, lastRunAtMs: 0 };
    const stop = this.cluster.pulse(name, everyMs, () => {
      status.runCount++;
      status.lastRunAtMs = Date.now();
      this.onChange();
    });
    this.pulsesByName.set(name, { status, stop });
    this.onChange();
  }

  stopPulse(name: string): void {
    this.pulsesByName.get(name)?.stop();
    if (this.pulsesByName.delete(name)) this.onChange();
  }

  stopAllPulses(): void {
    for (const name of this.pulsesByName.keys()) this.stopPulse(name);
  }
}
