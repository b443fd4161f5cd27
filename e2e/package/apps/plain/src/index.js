import { joinCluster } from 'heddle';

Object.assign(globalThis, { joinCluster, budgets: {} });
