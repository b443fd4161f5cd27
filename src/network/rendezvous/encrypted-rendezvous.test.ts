import { randomUUID } from 'node:crypto';
import { expect, it, onTestFinished, vi } from 'vitest';
import type { RendezvousEvents } from '../../protocol/rendezvous.ts';
import { deriveRoomKeys } from '../../protocol/room-keys.ts';
import { openEncryptedRendezvous } from './encrypted-rendezvous.ts';

/** Opens an encrypted rendezvous for address `a`, over a transport that returns each packet to its sender. */
async function openLoopback(onPacket: RendezvousEvents['onPacket']) {
  const events = { onPacket, onStatus: vi.fn(), onDrop: vi.fn() };
  const closeTransport = vi.fn(async () => {});
  const rendezvous = openEncryptedRendezvous(
    await deriveRoomKeys(randomUUID()),
    'a',
    (innerEvents) => ({ relayPacket: innerEvents.onPacket, sendToArbiter() {}, close: closeTransport }),
    events,
  );
  return { rendezvous, events, closeTransport };
}

it('drops and counts a packet that fails authentication, and delivers the next one', async () => {
  const { rendezvous, events } = await openLoopback(vi.fn());
  rendezvous.relayPacket('b', Uint8Array.of(1));
  rendezvous.relayPacket('a', Uint8Array.of(2));
  await vi.waitFor(() => expect(events.onPacket.mock.calls).toEqual([['a', Uint8Array.of(2)]]));
  expect(events.onDrop).toHaveBeenCalledOnce();
  expect(events.onStatus).not.toHaveBeenCalled();
});

it('closes with internal-error when a packet handler throws', async () => {
  const logError = vi.spyOn(console, 'error').mockImplementation(() => {});
  onTestFinished(() => logError.mockRestore());
  const handlerError = new TypeError('injected error');
  const { rendezvous, events, closeTransport } = await openLoopback(
    vi.fn().mockImplementation(() => {
      throw handlerError;
    }),
  );
  rendezvous.relayPacket('a', Uint8Array.of(1));
  rendezvous.relayPacket('a', Uint8Array.of(2));
  await vi.waitFor(() => expect(closeTransport).toHaveBeenCalled());
  await rendezvous.close();
  const fault = { code: 'internal-error', message: 'injected error' };
  expect(events.onStatus.mock.calls).toEqual([[{ state: 'refused', fault }]]);
  expect(logError).toHaveBeenCalledWith(expect.any(String), handlerError);
  expect(events.onPacket).toHaveBeenCalledOnce();
  expect(events.onDrop).not.toHaveBeenCalled();
});
