import { defineConfig } from '@playwright/test';
import { CHROMIUM_FLAGS } from './e2e/support/chromium.ts';
import { getProgramPath } from './scripts/programs.ts';

/** Path prefixes, relative to `e2e/`, of the specs that assert no rate or latency. */
const UNTIMED_PATHS = [
  'budgets/measure',
  'compatibility/',
  'package/',
  'console/accessibility',
  'console/cluster-lifecycle',
  'console/edits',
  'console/failures',
  'console/leases',
  'console/keyboard',
  'console/panels',
  'console/rooms',
  'console/status',
  'console/work',
  'decisions/indexeddb',
  'decisions/leaders',
  'decisions/lost-store',
  'durability/cleared-storage',
  'durability/indexeddb',
  'durability/processes',
  'durability/storage-failures',
  'durability/tabs',
  'durability/worker-errors',
  'network/rendezvous',
];

// Playwright matches these patterns against a test's path, title and tags. A tag overrides `UNTIMED_PATHS`.
const UNTIMED_PATTERN = new RegExp(`^(?!.*@timed).*(@untimed|${UNTIMED_PATHS.join('|')})`);
const FIREWALL_PATTERN = /@firewall/;
const LONG_PATTERN = /@long/;

export default defineConfig({
  testDir: 'e2e',
  testMatch: '**/*.spec.ts',
  // Timed tests require idle CPUs. `scripts/test.ts` passes `--workers=3` only for the untimed project.
  workers: 1,
  retries: 0,
  forbidOnly: true,
  timeout: 60_000,
  expect: { timeout: 10_000 },
  reporter: 'list',
  use: { launchOptions: { executablePath: getProgramPath('chromium'), args: CHROMIUM_FLAGS } },
  // Each run empties its project's `outputDir`, so concurrent runs need separate directories.
  projects: [
    { name: 'untimed', grep: UNTIMED_PATTERN, grepInvert: [FIREWALL_PATTERN, LONG_PATTERN] },
    { name: 'firewall', grep: FIREWALL_PATTERN, grepInvert: LONG_PATTERN },
    { name: 'timed', grepInvert: [UNTIMED_PATTERN, FIREWALL_PATTERN, LONG_PATTERN] },
    { name: 'long', grep: LONG_PATTERN },
  ].map((project) => ({ ...project, outputDir: `test-results/${project.name}` })),
});
