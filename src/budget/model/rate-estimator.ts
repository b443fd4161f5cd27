const WINDOW_MS = 1000;
const SAMPLE_INTERVAL_MS = 20;

/** Estimates the growth rate of a counter over the last WINDOW_MS. */
export class RateEstimator {
  private samples: { sampledAtMs: number; total: number }[] = [];
  private readonly spanMsMin: number;

  /** The increase is divided by at least `spanMsMin`, so that a single burst does not give a high rate. */
  constructor(spanMsMin = WINDOW_MS) {
    this.spanMsMin = spanMsMin;
  }

  resetSamples(nowMs: number, total: number): void {
    this.samples = [{ sampledAtMs: nowMs, total }];
  }

  /** Records a sample, and returns the rate per millisecond. */
  updateRate(nowMs: number, total: number): number {
    const { samples } = this;
    const lastSampleAtMs = samples.at(-1)?.sampledAtMs ?? Number.NEGATIVE_INFINITY;
    if (nowMs - lastSampleAtMs >= SAMPLE_INTERVAL_MS) samples.push({ sampledAtMs: nowMs, total });
    while ((samples[0]?.sampledAtMs ?? nowMs) < nowMs - WINDOW_MS) samples.shift();
    const [oldestSample = { sampledAtMs: nowMs, total }] = samples;
    return (
      Math.max(0, total - oldestSample.total) / Math.max(this.spanMsMin, nowMs - oldestSample.sampledAtMs)
    );
  }
}
