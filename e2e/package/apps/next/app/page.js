'use client';
import { joinCluster } from 'heddle';

Object.assign(globalThis, { joinCluster, budgets: {} });

export default function Page() {
  return <p>Loaded</p>;
}
