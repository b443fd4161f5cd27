import { FRAME_BYTES_MAX } from '../../seam/seam.ts';
import type { Fragment } from './packet.ts';

export function isValidFragment({ totalBytes, offset, bytes }: Fragment): boolean {
  return totalBytes <= FRAME_BYTES_MAX && offset + bytes.length <= totalBytes;
}

/** Reassembles one peer's large frames from fragments. It buffers one frame at a time, which bounds its memory. */
export class FrameAssembler {
  private partialFrame: { frameId: number; frame: Uint8Array; receivedBytes: number } | undefined;

  /** Returns `receivedBytes`, the offset at which the sender must continue, and `frame` once it is complete. */
  addFragment({ frameId, totalBytes, offset, bytes }: Fragment): {
    receivedBytes: number;
    frame?: Uint8Array;
  } {
    if (offset === 0 && this.partialFrame?.frameId !== frameId)
      this.partialFrame = { frameId, frame: new Uint8Array(totalBytes), receivedBytes: 0 };
    const { partialFrame } = this;
    if (partialFrame?.frameId !== frameId || partialFrame.frame.length !== totalBytes)
      return { receivedBytes: 0 };
    if (offset === partialFrame.receivedBytes) {
      partialFrame.frame.set(bytes, offset);
      partialFrame.receivedBytes += bytes.length;
    }
    if (partialFrame.receivedBytes < totalBytes) return { receivedBytes: partialFrame.receivedBytes };
    this.partialFrame = undefined;
    return { receivedBytes: totalBytes, frame: partialFrame.frame };
  }
}
