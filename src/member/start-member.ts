import { HeddleError } from '../base/errors.ts';
import { acquireIdentity, releaseIdentity } from './identity/identity.ts';
import { readCachedReplicas, writeIdentity } from './identity/identity-record.ts';
import { Member, type MemberOptions } from './member.ts';

/** Acquires an identity, stores its new epoch, and joins the room. */
export async function startMember(options: MemberOptions): Promise<Member> {
  const { storage } = options;
  const identity = await acquireIdentity(options);
  const { id, record } = identity;
  const epoch = (record?.epoch ?? 0) + 1;
  let member: Member;
  try {
    // After site data is cleared, new tabs cannot see this page's locks, so it must not use another identity.
    if (options.getOpenRequests && id !== options.preferredIdentity?.id)
      throw new HeddleError('storage-failed', "This tab's stored identity was deleted; reload the tab.");
    await writeIdentity(storage, id, { epoch, isDrained: false, budgets: record?.budgets ?? new Map() });
    const cachedReplicas = record ? await readCachedReplicas(storage, id) : new Map();
    member = new Member(
      identity,
      epoch,
      await options.connect(id, epoch, identity.siblingIds ?? []),
      options,
    );
    const unusedRequests = options.onEpochStart?.(id, epoch) ?? [];
    member.start(
      cachedReplicas,
      options.getOpenRequests ?? ((name) => unusedRequests.filter(({ budgetName }) => budgetName === name)),
      options.inheritedState,
    );
    for (const request of unusedRequests)
      member.getReservationService(request.budgetName)?.settleRequest(request, 0);
  } catch (error) {
    await releaseIdentity(identity);
    throw error;
  }
  await member.waitForJoin();
  return member;
}
