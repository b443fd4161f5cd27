import * as v from 'valibot';
import { hashString } from '../../base/codec.ts';
import { IdSchema, UintSchema } from '../../base/schema.ts';
import { type BudgetState, BudgetStateSchema } from '../../protocol/budget-pool.ts';
import { parseField } from '../../replication/frames.ts';
import type { Channel, PeerMultiplexer } from '../../replication/peer-multiplexer.ts';

export const PAGES_CHANNEL = 'p';
const PAGE_REQUEST = 0;
const PAGE_RESPONSE = 1;
const EMPTY_DIGEST = 0;
const REQUEST_TIMEOUT_MS = 250;

const MessageSchema = v.union([
  /** The name, genesis and revision of each page that the sender has. */
  v.strictTuple([v.literal(PAGE_REQUEST), v.array(v.strictTuple([IdSchema, IdSchema, UintSchema]))]),
  v.strictTuple([v.literal(PAGE_RESPONSE), v.array(v.strictTuple([IdSchema, BudgetStateSchema]))]),
]);

type StateListener = (name: string, state: BudgetState) => void;

/** Gossips budget pages, so that a resize or a reshape reaches a member that is disconnected from the arbiter. */
export class PageGossip implements Channel {
  private lastRequest = { digest: EMPTY_DIGEST as unknown, sentAtMs: 0 };
  private readonly multiplexer: PeerMultiplexer;
  private readonly states: ReadonlyMap<string, BudgetState>;
  private readonly onState: StateListener;

  constructor(
    multiplexer: PeerMultiplexer,
    states: ReadonlyMap<string, BudgetState>,
    onState: StateListener,
  ) {
    this.multiplexer = multiplexer;
    this.states = states;
    this.onState = onState;
  }

  getSummary(): number {
    return this.listVersions().reduce((digest, version) => digest ^ hashString(`${version}`), EMPTY_DIGEST);
  }

  handleSummary(peerId: string, digest: unknown): void {
    if (digest === EMPTY_DIGEST || digest === this.getSummary()) return;
    // Peers with equal digests would send equal responses.
    const nowMs = this.multiplexer.clock.now();
    if (digest === this.lastRequest.digest && nowMs - this.lastRequest.sentAtMs < REQUEST_TIMEOUT_MS) return;
    this.lastRequest = { digest, sentAtMs: nowMs };
    this.multiplexer.sendMessage(PAGES_CHANNEL, [peerId], [PAGE_REQUEST, this.listVersions()]);
  }

  handleMessage(peerId: string, input: unknown): void {
    const message = parseField(MessageSchema, input);
    if (message[0] === PAGE_RESPONSE) {
      for (const [name, state] of message[1]) this.onState(name, state);
      return;
    }
    const remoteVersions = new Map(
      message[1].map(([name, genesis, revision]) => [name, { genesis, revision }]),
    );
    // The requester merges a page with another genesis, which detects a deletion or a mismatch.
    const newerPages = [...this.states].filter(([name, { page }]) => {
      const { genesis = page.genesis, revision = 0 } = remoteVersions.get(name) ?? {};
      return genesis !== page.genesis || revision < page.revision;
    });
    if (newerPages.length > 0)
      this.multiplexer.sendMessage(PAGES_CHANNEL, [peerId], [PAGE_RESPONSE, newerPages]);
  }

  private listVersions(): [name: string, genesis: string, revision: number][] {
    return [...this.states].map(([name, { page }]) => [name, page.genesis, page.revision]);
  }
}
