#!/usr/bin/env node
import { fileURLToPath } from 'node:url';
import { Command } from 'commander';
import manifest from '../../package.json' with { type: 'json' };
import { createBudgetCommand } from './budget.ts';
import { createEvictCommand } from './evict.ts';
import { createPeerCommand } from './peer.ts';
import { runProgram } from './run.ts';
import { createServeCommand } from './serve.ts';
import { createStatusCommand } from './status.ts';

// Top-level await would deadlock: in the bundle, the chunks that a command imports lazily import this module.
void runProgram(
  new Command('heddle')
    .description(manifest.description)
    .version(manifest.version)
    .addCommand(createServeCommand({ appDir: fileURLToPath(new URL('../console', import.meta.url)) }))
    .addCommand(createPeerCommand())
    .addCommand(createStatusCommand())
    .addCommand(createBudgetCommand())
    .addCommand(createEvictCommand()),
);
