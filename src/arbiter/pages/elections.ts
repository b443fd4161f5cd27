import {
  checkFunction,
  checkInteger,
  checkName,
  checkNumber,
  checkObject,
  checkOptions,
  createArgumentError,
} from '../../base/check.ts';

export interface Vote {
  election: string;
  node: string;
  votes: number;
}

export interface Elected {
  election: string;
  leader: string;
  votes: number;
  voters: number;
}

/**
 * Groups `items` by `keyOf`, calls `rowsOf` for each item with its group, and concatenates the results.
 * Groups are sorted by key (numbers by value, then strings by code unit); items within a group keep their
 * input order.
 */
export function withPeers<Item, Row>(
  items: Iterable<Item>,
  keyOf: (item: Item) => string | number,
  rowsOf: (peers: readonly Item[], item: Item) => readonly Row[],
): Row[] {
  if (typeof items?.[Symbol.iterator] !== 'function')
    throw createArgumentError('items', 'an array or iterable', items);
  checkFunction('keyOf', keyOf);
  checkFunction('rowsOf', rowsOf);
  const groups = new Map<string | number, Item[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (typeof key !== 'string' && !Number.isFinite(key)) {
      throw createArgumentError('The result of keyOf', 'a string or a finite number', key);
    }
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return [...groups]
    .sort(([a], [b]) => ((typeof a === typeof b ? a < b : typeof a === 'number') ? -1 : 1))
    .flatMap(([, peers]) =>
      peers.flatMap((item) => {
        const rows = rowsOf(peers, item);
        if (!Array.isArray(rows)) throw createArgumentError('The result of rowsOf', 'an array', rows);
        return rows;
      }),
    );
}

/**
 * Returns one row for each election with at least `quorum` distinct nodes. The entry with the highest `votes`
 * wins; a tie goes to the earliest entry.
 */
export function electLeaders(votes: Iterable<Vote>, options: { quorum?: number } = {}): Elected[] {
  checkOptions('options', options, ['quorum']);
  const quorum = checkInteger('quorum', options.quorum ?? 1, 1);
  const countedGroups = new Set<readonly Vote[]>();
  return withPeers(votes, validateVote, (peers) => {
    if (countedGroups.has(peers)) return [];
    countedGroups.add(peers);
    const voters = new Set(peers.map(({ node }) => node)).size;
    const winner = peers.reduce((best, vote) => (vote.votes > best.votes ? vote : best));
    return voters < quorum
      ? []
      : [{ election: winner.election, leader: winner.node, votes: winner.votes, voters }];
  });
}

function validateVote(vote: Vote): string {
  checkObject('A vote', vote);
  checkName('node', vote.node);
  checkNumber('votes', vote.votes);
  return checkName('election', vote.election);
}
