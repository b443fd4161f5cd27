import type { PathBalance } from '../../ledger/row.ts';

interface Forwarding {
  /** Undefined if the units were revoked. */
  successor: PathBalance | undefined;
  openUnits: number;
}

/** Redirects the settlement of reservations that were earmarked in the ledger of an earlier generation. */
export class EarmarkForwarding {
  private readonly forwardings = new Map<PathBalance, Forwarding>();

  /** Call when `balance` is replaced by `successor`, which has the same earmarks, or is revoked. */
  replaceBalance(balance: PathBalance, successor: PathBalance | undefined): void {
    let openUnits = balance.earmarkedUnits;
    for (const forwarding of this.forwardings.values()) {
      if (forwarding.successor !== balance) continue;
      forwarding.successor = successor;
      openUnits -= forwarding.openUnits;
    }
    if (openUnits > 0) this.forwardings.set(balance, { successor, openUnits });
  }

  /** Ends an earmark of `units` that was made in `balance`. Returns the balance that now holds it, if any. */
  resolveEarmark(balance: PathBalance, units: number): PathBalance | undefined {
    const forwarding = this.forwardings.size > 0 && this.forwardings.get(balance);
    if (!forwarding) return balance;
    forwarding.openUnits -= units;
    if (forwarding.openUnits === 0) this.forwardings.delete(balance);
    return forwarding.successor;
  }
}
