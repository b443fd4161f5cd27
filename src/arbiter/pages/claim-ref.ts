import { NameSchema, UintSchema } from '../../base/schema.ts';

/** Schema entries of a `ClaimRef`, which identifies a claim by member id and claim id. */
export const claimRefEntries = { member: NameSchema, claim: UintSchema };

export interface ClaimRef {
  member: string;
  claim: number;
}

export function isSameClaim(firstRef: ClaimRef | null, secondRef: ClaimRef): boolean {
  return firstRef !== null && firstRef.claim === secondRef.claim && firstRef.member === secondRef.member;
}
