import { expect, test } from 'vitest';
import { Device } from './disk.ts';
import { Simulation } from './simulation.ts';

test("listBudgets returns the room's budgets sorted by name, creates none, and rejects after leave", async () => {
  const simulation = await Simulation.create(1);
  const joinCluster = async () =>
    (await simulation.runUntilSettled(simulation.openTab(new Device(), 'automatic'))).cluster;
  const creator = await joinCluster();
  expect(await simulation.runUntilSettled(creator.listBudgets())).toEqual([]);
  const uploadsSpec = { units: 4, renewAfterMs: 0, lanes: { chat: 3, batch: 1 } };
  await simulation.runUntilSettled(creator.budget('uploads', uploadsSpec));
  await simulation.runUntilSettled(creator.budget('api', { units: 10 }));
  await simulation.runUntilSettled(creator.leave());
  await expect(creator.listBudgets()).rejects.toMatchObject({ code: 'closed' });

  const observer = await joinCluster();
  expect(await simulation.runUntilSettled(observer.listBudgets())).toEqual([
    { name: 'api', spec: { units: 10, lanes: { default: 1 } } },
    { name: 'uploads', spec: uploadsSpec },
  ]);
  expect(observer.snapshot().budgets).toEqual(['api', 'uploads']);
});
