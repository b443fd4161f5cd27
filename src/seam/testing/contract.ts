import { randomBytes } from 'node:crypto';
import { afterEach, expect, it } from 'vitest';
import { FRAME_BYTES_MAX } from '../seam.ts';

export const pollUntil = (getValue, timeoutMs = 20_000) =>
  expect.poll(getValue, { interval: 5, timeout: timeoutMs });

export const areBytesEqual = (a, b) => Buffer.compare(a, b) === 0;

/** Returns an array to which each frame that `seam` receives is appended. */
export function recordFrames(seam) {
  const receivedFrames = [];
  seam.onFrame((from, frame) => receivedFrames.push({ from, frame }));
  return receivedFrames;
}

/**
 * Declares the `Seam` contract tests for a fault-free network. `openRoom()` creates a room and returns a
 * function `(id, epoch)` that joins it.
 */
export function testSeamContract(openRoom, expectedRoute) {
  const seams = [];
  afterEach(() => Promise.all(seams.splice(0).map((seam) => seam.close())));

  async function createConnectedRoom(...memberIds) {
    const joinRoom = await openRoom();
    const joinMember = async (memberId, epoch = 1) => {
      const seam = await joinRoom(memberId, epoch);
      seams.push(seam);
      return seam;
    };
    const members = await Promise.all(memberIds.map((memberId) => joinMember(memberId)));
    for (const seam of members) {
      const otherIds = memberIds.filter((memberId) => memberId !== seam.self);
      await pollUntil(() => otherIds.map((memberId) => seam.route(memberId))).toEqual(
        otherIds.map(() => expectedRoute),
      );
    }
    return { members, joinMember };
  }

  it('lists members that join concurrently, and delivers a frame only to its receiver', async () => {
    const { members } = await createConnectedRoom('a', 'b', 'c');
    const [a, b, c] = members;
    expect([...a.peers()].sort()).toEqual(['b', 'c']);
    const [receivedByA, receivedByB, receivedByC] = members.map(recordFrames);
    a.send('b', Uint8Array.of(1, 2, 3));
    a.send('a', Uint8Array.of(4));
    a.send('unknown', Uint8Array.of(5));
    expect([receivedByA, receivedByB]).toEqual([[], []]);
    b.send('c', new Uint8Array(0));
    await pollUntil(() => receivedByB).toEqual([{ from: 'a', frame: Uint8Array.of(1, 2, 3) }]);
    await pollUntil(() => receivedByC).toEqual([{ from: 'b', frame: new Uint8Array(0) }]);
    expect(receivedByA).toEqual([]);
    expect([a.route('unknown'), a.route('a'), c.dropped()]).toEqual(['none', 'none', 0]);
  });

  it('delivers a burst of frames of varied sizes intact, and drops and counts an oversized frame', async () => {
    const [a, b] = (await createConnectedRoom('a', 'b')).members;
    const receivedFrames = recordFrames(b);
    const frameSizes = [
      15_999,
      16_000,
      16_001,
      32_000,
      300_000,
      ...Array.from({ length: 1_500 }, (_, index) => index + 1),
    ];
    const sentFramesBySize = new Map(frameSizes.map((frameSize) => [frameSize, randomBytes(frameSize)]));
    a.send('b', new Uint8Array(FRAME_BYTES_MAX + 1));
    for (const frame of sentFramesBySize.values()) a.send('b', frame);
    await pollUntil(() => new Set(receivedFrames.map(({ frame }) => frame.length)).size).toBe(
      frameSizes.length,
    );
    expect(
      receivedFrames.every(({ frame }) => areBytesEqual(frame, sentFramesBySize.get(frame.length))),
    ).toBe(true);
    expect(a.dropped()).toBe(1);
  });

  it('delivers a small frame before an earlier large frame', async () => {
    const [a, b] = (await createConnectedRoom('a', 'b')).members;
    const receivedFrames = recordFrames(b);
    const largeFrame = randomBytes(2_000_000);
    a.send('b', largeFrame);
    await Promise.resolve();
    a.send('b', Uint8Array.of(7));
    await pollUntil(() => receivedFrames.map(({ frame }) => frame.length)).toEqual([1, largeFrame.length]);
    expect(areBytesEqual(receivedFrames[1].frame, largeFrame)).toBe(true);
  });

  it('delivers the final frames of a closing member, then removes it from peers()', async () => {
    const [a, b] = (await createConnectedRoom('a', 'b')).members;
    const receivedFrames = recordFrames(b);
    const peerLists = [];
    b.onPeersChange(() => peerLists.push([...b.peers()]));
    a.send('b', Uint8Array.of(9));
    a.close();
    a.send('b', Uint8Array.of(10));
    await pollUntil(() => peerLists.at(-1)).toEqual([]);
    await pollUntil(() => receivedFrames).toEqual([{ from: 'a', frame: Uint8Array.of(9) }]);
    expect(b.route('a')).toBe('none');
    await pollUntil(() => a.peers()).toEqual([]);
  });

  it('replaces a member that rejoins with a higher epoch', async () => {
    const { members, joinMember } = await createConnectedRoom('a', 'b');
    const [previousSeam, b] = members;
    const [receivedByPrevious, receivedByB] = members.map(recordFrames);
    const restartedSeam = await joinMember('a', 2);
    const receivedByRestarted = recordFrames(restartedSeam);
    await pollUntil(() => restartedSeam.route('b')).toBe(expectedRoute);
    restartedSeam.send('b', Uint8Array.of(1));
    await pollUntil(() => receivedByB).toHaveLength(1);
    b.send('a', Uint8Array.of(2));
    await pollUntil(() => receivedByRestarted).toEqual([{ from: 'b', frame: Uint8Array.of(2) }]);
    await pollUntil(() => previousSeam.peers()).toEqual([]);
    expect([b.peers(), receivedByPrevious, b.dropped()]).toEqual([['a'], [], 0]);
  });
}
