/**
 * Discards the second click of a double click, and the auto-repeat of Enter. The first activation can replace the
 * target of the next, such as the selected reservation. A button with `data-repeatable` is exempt.
 */
export function discardRepeatedActivations(): void {
  const discardEvent = (event: Event, selector: string): void => {
    if (!(event.target as Element).closest(`:is(${selector}):not([data-repeatable])`)) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener('click', (event) => event.detail > 1 && discardEvent(event, 'button'), true);
  addEventListener(
    'keydown',
    (event) => event.repeat && event.key === 'Enter' && discardEvent(event, 'button, input'),
    true,
  );
}

/** When the focused element is removed, moves the focus to its nearest remaining section instead of the body. */
export function retainFocusOnRemoval(): void {
  let focusPath: Element[] = [];
  addEventListener('focusin', (event) => {
    focusPath = event.composedPath().filter((target) => target instanceof Element);
  });
  new MutationObserver(() => {
    if (focusPath[0]?.isConnected !== false || document.activeElement !== document.body) return;
    const container =
      focusPath.find(
        (element) => element.isConnected && element.matches('section, [role="tabpanel"], main'),
      ) ?? document.querySelector('main');
    if (!(container instanceof HTMLElement)) return;
    if (!container.hasAttribute('tabindex')) container.tabIndex = -1;
    container.focus({ preventScroll: true });
  }).observe(document.body, { childList: true, subtree: true });
}
