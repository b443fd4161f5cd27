import type { Budget, Reservation } from '../../platform/browser/index.ts';
import { createErrorOutcome } from './action-outcome.ts';
import { formatCount, formatQuantity } from './numbers.ts';
import { completeGuideStep } from './preferences.ts';
import type { ConsoleStores, ManualReservation } from './stores.ts';

/** Executes the Work panel's actions: advertised demand, and reservations from request to completion. */
export class ManualReservations {
  private readonly openRequests = new Map<
    string,
    { abortController: AbortController; reservation?: Reservation }
  >();
  private lastCompletion: { reservation: Reservation; cost: number; deliveryCount: number } | undefined;
  /** The advertised units by budget name and lane. */
  readonly demandsByBudget = new Map<string, Map<string, number>>();
  private readonly store: ConsoleStores['manualWork'];

  constructor(store: ConsoleStores['manualWork']) {
    this.store = store;
  }

  advertiseDemand(budget: Budget, lane: string, units: number): void {
    try {
      budget.advertise(lane, units);
      const demandByLane = this.demandsByBudget.get(budget.name) ?? new Map();
      if (units > 0) demandByLane.set(lane, units);
      else demandByLane.delete(lane);
      this.demandsByBudget.set(budget.name, demandByLane);
      if (units > 0) completeGuideStep('advertise');
      this.reportSuccess(
        units > 0
          ? `Asking to keep ${formatQuantity(units, 'unit')} ready in ${lane}. 0 withdraws.`
          : `Withdrew this tab’s demand in ${lane}.`,
      );
    } catch (error) {
      this.store.setState({ workOutcome: createErrorOutcome(error) });
    }
  }

  async reserveUnits(
    budget: Budget,
    lane: string,
    cost: number,
    id: string = crypto.randomUUID(),
  ): Promise<void> {
    const abortController = new AbortController();
    this.openRequests.set(id, { abortController });
    this.updateReservations((reservations) => [
      { id, budgetName: budget.name, lane, cost, isReserved: false },
      ...reservations,
    ]);
    this.reportSuccess(`Asked for ${formatQuantity(cost, 'unit')} in ${lane}.`);
    try {
      const reservation = await budget.reserve(lane, cost, {
        signal: abortController.signal,
        cancelOnReload: true,
      });
      if (abortController.signal.aborted) return reservation.cancel();
      this.openRequests.set(id, { abortController, reservation });
      this.updateReservations((reservations) =>
        reservations.map((entry) => (entry.id === id ? { ...entry, isReserved: true } : entry)),
      );
      this.reportSuccess(`Earmarked ${formatQuantity(cost, 'unit')} in ${lane}.`);
    } catch (error) {
      if (abortController.signal.aborted) return;
      this.removeReservation(id);
      this.store.setState({ workOutcome: createErrorOutcome(error) });
    }
  }

  completeReservation(id: string, cost: number): void {
    const reservation = this.openRequests.get(id)?.reservation;
    if (!reservation) return;
    reservation.complete(cost);
    completeGuideStep('reserve');
    this.removeReservation(id);
    this.lastCompletion = { reservation, cost, deliveryCount: 1 };
    this.store.setState({ canRepeatCompletion: true });
    const refundedUnits = reservation.cost - cost;
    this.reportSuccess(
      `Charged ${formatQuantity(cost, 'unit')}${refundedUnits > 0 ? ` and gave back ${formatCount(refundedUnits)}` : ''}.`,
    );
  }

  /** Calls `complete` again on the last completed reservation, to simulate a duplicate delivery. */
  repeatLastCompletion(): void {
    const completion = this.lastCompletion;
    if (!completion) return;
    completion.reservation.complete(completion.cost);
    completion.deliveryCount += 1;
    this.reportSuccess(
      `Delivered ${completion.deliveryCount} times, charged once: ${formatQuantity(completion.cost, 'unit')}.`,
    );
  }

  cancelReservation(id: string): void {
    const request = this.openRequests.get(id);
    if (!request) return;
    request.abortController.abort();
    request.reservation?.cancel();
    this.removeReservation(id);
    this.reportSuccess('Cancelled. Nothing was charged.');
  }

  /** Discards the reservations and demand of a deleted budget. */
  discardBudget(budgetName: string): void {
    this.demandsByBudget.delete(budgetName);
    const entries = this.store.getState().reservations.filter((entry) => entry.budgetName === budgetName);
    for (const { id } of entries) this.cancelReservation(id);
    const text = `“${budgetName}” was deleted, which ended ${formatQuantity(entries.length, 'reservation')}.`;
    const workOutcome = entries.length > 0 ? { isError: true, text } : undefined;
    this.lastCompletion = undefined;
    this.store.setState({ canRepeatCompletion: false, workOutcome, recoveryOutcome: undefined });
  }

  clearOutcome(): void {
    this.store.setState({ workOutcome: undefined });
  }

  cancelAllReservations(): void {
    for (const id of [...this.openRequests.keys()]) this.cancelReservation(id);
  }

  private removeReservation(id: string): void {
    this.openRequests.delete(id);
    this.updateReservations((reservations) => reservations.filter((entry) => entry.id !== id));
  }

  private updateReservations(
    transformReservations: (reservations: readonly ManualReservation[]) => ManualReservation[],
  ): void {
    this.store.setState(({ reservations }) => ({ reservations: transformReservations(reservations) }));
  }

  private reportSuccess(text: string): void {
    this.store.setState({ workOutcome: { isError: false, text } });
  }
}
