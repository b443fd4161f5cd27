import { LEGACY_GENERATION_ID } from '../protocol/budget-pool.ts';
import type { ReplicationChannel, ReplicationOptions } from '../replication/replication-channel.ts';
import { Publisher } from './durability/publisher.ts';
import type { BudgetAccount } from './model/account.ts';
import { type BudgetStatus, BudgetStatusSchema } from './model/status.ts';
import type { Tuning } from './model/tuning.ts';

/** The replication of one generation's ledger. Each generation has its own channel, so ledgers never merge. */
export interface GenerationChannel {
  readonly name: string;
  readonly generationId: number;
  readonly replication: ReplicationChannel<BudgetStatus>;
  readonly publisher: Publisher;
}

export function createGenerationChannel(
  { page, generation, node }: BudgetAccount,
  tuning: Tuning,
  options: Omit<ReplicationOptions<BudgetStatus>, 'channelName' | 'statusSchema'>,
): GenerationChannel {
  const name =
    generation.id === LEGACY_GENERATION_ID ? page.genesis : `${page.genesis}.${generation.id.toString(36)}`;
  const replication = node.createChannel({ ...options, channelName: name, statusSchema: BudgetStatusSchema });
  return {
    name,
    generationId: generation.id,
    replication,
    publisher: new Publisher(replication, options.multiplexer, tuning),
  };
}
