import { expect, test } from 'vitest';
import { createSeededRandom } from '../../base/random.ts';
import { BucketDebt } from './bucket-debt.ts';

test('equals a replay of the whole history with the latest known costs', () => {
  const random = createSeededRandom(1);
  const drawInteger = (max) => Math.floor(random() * max);
  const debt = new BucketDebt();
  const history = [];
  const runningEvents = [];
  for (let stepIndex = 0; stepIndex < 2000; stepIndex++) {
    const event = { units: drawInteger(100), marginUnits: 0 };
    const actionIndex = drawInteger(4);
    if (actionIndex === 0 && runningEvents.length > 0) {
      const [endedEvent] = runningEvents.splice(drawInteger(runningEvents.length), 1);
      endedEvent.units = event.units;
      debt.endSegment(endedEvent.segment, event.units);
    } else if (actionIndex === 1) {
      event.marginUnits = drawInteger(20);
      event.segment = debt.startSegment(event.units, event.marginUnits);
      runningEvents.push(event);
      history.push(event);
    } else {
      event.units = drawInteger(150) - 110;
      debt.addUnits(event.units);
      history.push(event);
    }
    expect(debt.units).toBe(
      history.reduce((units, other) => Math.max(0, Math.max(units, other.marginUnits) + other.units), 0),
    );
  }
});
