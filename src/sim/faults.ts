import type { Device } from './disk.ts';
import { injectException } from './injected-exception.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';

export interface FaultContext {
  simulation: Simulation;
  /** `devices[0]` is never erased or replaced, so that at least one record of the room survives. */
  devices: Device[];
  /** Opens a tab on `device` after a random delay. */
  scheduleTabOpen(device: Device): void;
  eraseDevice(device: Device): void;
  /** Terminates the tabs of `device` permanently, by `leave()` if `isGraceful`, and opens tabs on a new device. */
  replaceDevice(device: Device, isGraceful: boolean): void;
}

/** Injects one fault. May return an idempotent function that clears it. */
export type FaultInjector = (context: FaultContext, tab: Tab) => (() => void) | undefined;

export const FAULT_INJECTORS: Record<string, FaultInjector> = {
  'degraded links': ({ simulation }) => {
    simulation.setConditions({
      latencyMs: simulation.pickItem([1, 20, 150]),
      jitterMs: simulation.pickItem([0, 30, 400]),
      lossRate: simulation.pickItem([0, 0.1, 0.4]),
      duplicateRate: simulation.pickItem([0, 0.3]),
    });
    return () => simulation.setConditions({});
  },
  partition: ({ simulation }) => {
    for (const tab of simulation.tabs) tab.partitionIndex = simulation.drawInteger(0, 2);
    simulation.applyPartitions();
    return () => simulation.healNetwork();
  },
  isolation: ({ simulation }, tab) => {
    tab.partitionIndex = 3;
    simulation.applyPartitions();
    return () => simulation.healNetwork();
  },
  'slow arbiter connection': ({ simulation }, tab) => {
    tab.arbiterDelayMs = simulation.pickItem([600, 1500, 3000]) as number;
    return () => {
      tab.arbiterDelayMs = 0;
    };
  },
  'stalled arbiter connection': ({ simulation }, tab) => {
    tab.arbiterDelayMs = 1500;
    // Requests are then lost, while the replies to earlier ones are still in transit.
    const cancelTimer = simulation.clock.after(400, () => {
      tab.dropsRequests = true;
    });
    return () => {
      cancelTimer();
      tab.arbiterDelayMs = 0;
      tab.dropsRequests = false;
    };
  },
  'one-way link failure': ({ simulation }, tab) => {
    for (const peer of simulation.tabs)
      if (simulation.drawBoolean(0.6)) simulation.network.cut(tab.id, peer.id);
    return () => simulation.healNetwork();
  },
  'non-transitive link failure': ({ simulation }, tab) => {
    const peer = simulation.pickItem(simulation.tabs) as Tab;
    simulation.network.cut(tab.id, peer.id);
    simulation.network.cut(peer.id, tab.id);
    return () => simulation.healNetwork();
  },
  crash: (_, tab) => void tab.crash(),
  'crash at a write or send': ({ simulation }, tab) => {
    tab.ioStepsUntilCrash = simulation.drawInteger(1, 12);
    return () => {
      tab.ioStepsUntilCrash = Number.POSITIVE_INFINITY;
    };
  },
  leave: (_, tab) => {
    if (tab.isRunning) void tab.leave();
    return undefined;
  },
  'duplicated tab': ({ simulation, scheduleTabOpen }, tab) => {
    if (simulation.tabs.size < 5) scheduleTabOpen(tab.device);
    return undefined;
  },
  'failed writes': (_, { device }) => {
    device.shouldFailWrites = true;
    return () => {
      device.shouldFailWrites = false;
    };
  },
  'slow disk': ({ simulation }, { device }) => {
    device.writeLatencyMsMax = simulation.drawInteger(20, 300);
    return () => {
      device.writeLatencyMsMax = 1;
    };
  },
  'erased storage': ({ simulation, devices, eraseDevice }, { device }) => {
    if (device === devices[0] || simulation.drawBoolean(0.5)) return undefined;
    eraseDevice(device);
    // These tabs return their units and reject calls until they are reloaded.
    const affectedTabs = [...simulation.tabs].filter((tab) => tab.device === device);
    return () => {
      for (const tab of affectedTabs) tab.crash();
    };
  },
  'replaced device': ({ simulation, devices, replaceDevice }, { device }) => {
    if (devices.indexOf(device) > 0) replaceDevice(device, simulation.drawBoolean(0.25));
    return undefined;
  },
  suspension: ({ simulation }, { clock }) => {
    clock.suspendProcess(simulation.drawBoolean(0.5));
    return () => clock.resumeProcess();
  },
  'wall clock step': ({ simulation }, { device }) => {
    device.wallOffsetMs += simulation.pickItem([-600_000, -3000, 3000, 600_000]) as number;
    return undefined;
  },
  'server restart': ({ simulation }) => {
    simulation.stopServer(simulation.drawBoolean(0.2));
    return () => simulation.startServer();
  },
  exception: ({ simulation }, tab) => injectException(simulation, tab),
};
