/**
 * A set of slots as sorted, disjoint `[first, end)` ranges, so that its size is independent of the slot
 * count.
 */
export type SlotRanges = [first: number, end: number][];

export function countSlots(ranges: SlotRanges): number {
  return ranges.reduce((sum, [first, end]) => sum + end - first, 0);
}

export function mergeRanges(a: SlotRanges, b: SlotRanges): SlotRanges {
  const mergedRanges: SlotRanges = [];
  for (const [first, end] of [...a, ...b].sort((x, y) => x[0] - y[0])) {
    const lastRange = mergedRanges.at(-1);
    if (lastRange?.[1] === first) lastRange[1] = end;
    else mergedRanges.push([first, end]);
  }
  return mergedRanges;
}

/** Splits `ranges` into the lowest `count` slots and the remaining slots. */
export function splitRanges(ranges: SlotRanges, count: number): [SlotRanges, SlotRanges] {
  const lowerRanges: SlotRanges = [];
  const upperRanges: SlotRanges = [];
  let remainingCount = count;
  for (const [first, end] of ranges) {
    const splitIndex = Math.min(end, first + remainingCount);
    if (splitIndex > first) lowerRanges.push([first, splitIndex]);
    if (splitIndex < end) upperRanges.push([splitIndex, end]);
    remainingCount -= splitIndex - first;
  }
  return [lowerRanges, upperRanges];
}

export function listSlots(ranges: SlotRanges): number[] {
  const slots: number[] = [];
  for (const [first, end] of ranges) for (let slot = first; slot < end; slot++) slots.push(slot);
  return slots;
}
