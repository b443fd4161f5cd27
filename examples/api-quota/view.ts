import { QUOTA, type ResponseCounts } from './quota.ts';

const MODE_KEY = 'api-quota-mode';
const RECENT_SECONDS = 3;

const getElement = (id: string): HTMLElement => document.getElementById(id) as HTMLElement;
const modeInputs = (getElement('controls') as HTMLFormElement).elements.namedItem('mode') as RadioNodeList;

export function isShared(): boolean {
  return modeInputs.value === 'shared';
}

export function showTabCount(tabCount: number): void {
  getElement('tabs').textContent = `${tabCount}`;
}

export function showError(error: Error): void {
  getElement('error').textContent = error.message;
}

export function bindInteractiveRequest(sendRequest: () => Promise<Response>): void {
  getElement('send-request').addEventListener('click', () => {
    const startMs = performance.now();
    getElement('result').textContent = 'Waiting…';
    sendRequest().then(({ ok, status }) => {
      const elapsedMs = Math.round(performance.now() - startMs);
      getElement('result').textContent = ok ? `Completed in ${elapsedMs} ms` : `Rejected with ${status}`;
    }, showError);
  });
}

function drawHistory(history: ResponseCounts[]): void {
  const axisMax = Math.max(
    2 * QUOTA.callCount,
    ...history.map(({ accepted, rejected }) => accepted + rejected),
  );
  const getBarHeight = (callCount: number): string => `${(100 * callCount) / axisMax}%`;
  getElement('limit').style.bottom = getBarHeight(QUOTA.callCount);
  getElement('bars').replaceChildren(
    ...history.map((counts) => {
      const column = document.createElement('div');
      for (const outcome of ['rejected', 'accepted'] as const) {
        const bar = column.appendChild(document.createElement('div'));
        bar.className = outcome;
        bar.style.height = getBarHeight(counts[outcome]);
      }
      return column;
    }),
  );
  for (const outcome of ['accepted', 'rejected'] as const) {
    const callCount = history.slice(-RECENT_SECONDS).reduce((sum, counts) => sum + counts[outcome], 0);
    getElement(outcome).textContent = `${Math.ceil(callCount / RECENT_SECONDS)}`;
  }
}

async function refreshHistory(): Promise<void> {
  drawHistory(await (await fetch('/api/history')).json());
}

/**
 * Initializes the view. The mode is stored in `localStorage`, whose `storage` event synchronizes it across
 * tabs.
 */
export function startView(): void {
  const loadMode = (): void => {
    modeInputs.value = localStorage.getItem(MODE_KEY) ?? 'shared';
  };
  loadMode();
  addEventListener('storage', loadMode);
  getElement('controls').addEventListener('change', () => localStorage.setItem(MODE_KEY, modeInputs.value));
  getElement('limit').textContent = `Limit: ${QUOTA.callCount} a second`;
  setInterval(() => refreshHistory().catch(showError), 500);
}
