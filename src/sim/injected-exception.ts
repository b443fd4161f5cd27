import type { BudgetScheduler } from '../budget/budget-scheduler.ts';
import { patchMethod } from './patch.ts';
import type { Simulation } from './simulation.ts';
import type { Tab } from './tab.ts';

type MethodReference = [target: object, methodName: string];

/** Makes the next call of `target[methodName]` call `onThrow` and throw. Returns a function that cancels this. */
export function throwOnNextCall(target: object, methodName: string, onThrow?: () => void): () => void {
  let isArmed = true;
  patchMethod(
    target as Record<string, (...args: unknown[]) => unknown>,
    methodName,
    (originalMethod) =>
      (...args) => {
        if (!isArmed) return originalMethod.apply(target, args);
        isArmed = false;
        onThrow?.();
        throw new TypeError(`Injected exception in ${methodName}()`);
      },
  );
  return () => {
    isArmed = false;
  };
}

/**
 * Makes a random method in the member of `tab` throw once, and checks that the member halts. The returned function
 * clears the fault: if the method has thrown, the tab leaves or crashes.
 */
export function injectException(simulation: Simulation, tab: Tab): (() => void) | undefined {
  const scheduler = tab.isRunning ? simulation.pickItem(tab.member.budgets.listSchedulers()) : undefined;
  if (!scheduler) return undefined;
  const [target, methodName] = simulation.pickItem(listMethods(scheduler)) as MethodReference;
  const checkHalted = (): void => {
    if (tab.isLeaving) return;
    const { fault, droppedFrames } = tab.cluster.snapshot();
    const { waitingCount } = scheduler.admission;
    simulation.checkInvariant(
      fault?.code === 'internal-error' && waitingCount === 0 && droppedFrames === 0,
      () =>
        `After an exception in ${methodName}(), ${tab.id} has fault ${fault?.code}, ` +
        `${waitingCount} waiting calls and ${droppedFrames} dropped frames.`,
    );
  };
  const cancelException = throwOnNextCall(target, methodName, () => {
    tab.hasInjectedException = true;
    tab.clock.after(0, checkHalted);
  });
  return () => {
    cancelException();
    if (!tab.hasInjectedException || tab.isLeaving) return;
    if (tab.isRunning && simulation.drawBoolean(0.5)) void tab.leave();
    else tab.crash();
  };
}

function listMethods(scheduler: BudgetScheduler): MethodReference[] {
  const { account, admission, channel } = scheduler;
  const referenceMethods = <Target extends object>(
    target: Target,
    ...methodNames: (keyof Target & string)[]
  ) => methodNames.map((methodName): MethodReference => [target, methodName]);
  return [
    ...referenceMethods(scheduler, 'prepareCommit', 'handleRemoteChange', 'handleArbiterTime', 'applyState'),
    ...referenceMethods(account, 'renewDueCharges', 'createRecord'),
    ...referenceMethods(account.node, 'earmarkUnits', 'settleEarmark', 'transferUnits'),
    ...referenceMethods(admission, 'grantRequest'),
    ...referenceMethods(channel.replication, 'applyDeltas', 'writeChanges'),
  ];
}
