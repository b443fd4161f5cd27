import { describe } from 'vitest';
import { createNodeDialer } from '../src/platform/node/node-dialer.ts';
import { testSeamContract } from '../src/seam/testing/contract.ts';
import { connectMember, createRoom, startTestServer } from './testing/harness.ts';

const createRoomFactory = (dialer) => async () => {
  const [server, room] = await Promise.all([startTestServer(), createRoom()]);
  return (memberId, epoch) => connectMember(server, room, memberId, { epoch, dialer }).seam;
};

describe('direct, over real WebRTC', () => testSeamContract(createRoomFactory(createNodeDialer()), 'direct'));

describe('relayed through a real server', () => testSeamContract(createRoomFactory(undefined), 'relayed'));
