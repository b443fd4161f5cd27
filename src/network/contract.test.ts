import { describe } from 'vitest';
import { systemClock } from '../base/clock.ts';
import { createMemoryNetwork } from '../seam/memory.ts';
import { testSeamContract } from '../seam/testing/contract.ts';
import { createLocalRoom } from './testing/local-room.ts';

// signaling/contract.test.ts runs the same suite over real WebRTC and through a real server.

describe('the memory network', () => {
  testSeamContract(() => {
    const network = createMemoryNetwork({ clock: systemClock });
    network.setConditions({ bytesPerSecond: 50_000_000 });
    return network.join;
  }, 'direct');
});

describe('relayed over BroadcastChannel', () => {
  testSeamContract(async () => {
    const { joinRoom } = await createLocalRoom();
    return (id, epoch) => joinRoom(id, { epoch }).seam;
  }, 'relayed');
});
