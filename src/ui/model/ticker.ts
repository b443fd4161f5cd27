// Posts a message every `intervalMs`. It runs in a worker because browsers throttle the timers of a hidden
// page.
let timer: ReturnType<typeof setInterval> | undefined;

addEventListener('message', ({ data: intervalMs }: MessageEvent<number>) => {
  clearInterval(timer);
  timer = setInterval(() => postMessage(null), intervalMs);
});
