import { expect, test } from 'vitest';
import { FAULT_INJECTORS } from './faults.ts';
import { INJECTED_BUGS } from './injected-bugs.ts';
import { KEY_BUGS } from './key-bugs.ts';
import { LIMIT_BUGS } from './limit-bugs.ts';
import { SHARD_BUGS } from './shard-bugs.ts';
import { isKeySeed, isLimitSeed, isShardSeed, simulateSeed } from './simulate.ts';

/** The violation that a bug must cause, if it targets one specific checker. */
const EXPECTED_VIOLATIONS = {
  'release-at-expiry': /P1: /,
  'count-lease-from-reply': /P7: .* admitted work after its lease ended/,
  'renew-superseded-lease': /P[89]: /,
  'transfer-outside-generation': /P8: /,
  'ignore-stale-copy': /A restored copy received/,
  'keep-lag-after-suspension': /P5: after a suspension/,
  'ignore-internal-error': /After an exception in/,
  'free-key-units-without-charge': /P1: /,
  'keep-key-holds-of-ended-lease': /P[89]: /,
  'ignore-margin': /P1 \(countFrom\)/,
  'refill-bucket-twice': /P1 \(algorithm\)/,
  'reset-early': /P1 \(resetEvery\)/,
  'skip-burst-charge': /P1 \(burst\)/,
  'skip-max-charge': /P1 \(max\)/,
  'skip-reserved-charge': /P1 \(reserved\)/,
  'skip-joint-charge': /P1 \(units\)/,
  'give-each-shard-the-supply': /P1: /,
  'ignore-recall': /P[68]: /,
  'split-equally-among-shards': /P5: /,
  'ignore-overdraft': /P1 \(overdraft\)/,
};

/** The only fault under which a bug shows, for one that a mix of all faults exposes in less than 1% of the seeds. */
const TRIGGERING_FAULTS = {
  'count-lease-from-reply': 'stalled arbiter connection',
  'admit-before-storing': 'crash at a write or send',
};

test.each([6, 7, 11, 13])('seed %i is deterministic, and performs operations', async (seed) => {
  const outcome = await simulateSeed(seed);
  expect(outcome).toEqual(await simulateSeed(seed));
  expect(outcome.violations).toEqual([]);
  expect(outcome.operationCount).toBeGreaterThan(10);
});

test.each(Object.entries(INJECTED_BUGS))(
  'the injected bug %s is detected within 200 seeds',
  async (bugName, injectBug) => {
    const violationPattern = EXPECTED_VIOLATIONS[bugName] ?? /./;
    const faultName = TRIGGERING_FAULTS[bugName];
    const faultInjectors = faultName && { [faultName]: FAULT_INJECTORS[faultName] };
    let seed = 1;
    const removeBug = injectBug();
    try {
      for (; seed <= 200; seed++) {
        if (isLimitSeed(seed) !== bugName in LIMIT_BUGS || isKeySeed(seed) !== bugName in KEY_BUGS) continue;
        if (bugName in SHARD_BUGS && !isShardSeed(seed)) continue;
        if (violationPattern.test((await simulateSeed(seed, faultInjectors)).violations.join('\n'))) break;
      }
    } finally {
      removeBug();
    }
    expect(seed).toBeLessThanOrEqual(200);
    expect((await simulateSeed(seed, faultInjectors)).violations).toEqual([]);
  },
  120_000,
);
