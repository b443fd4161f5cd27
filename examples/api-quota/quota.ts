/** The API's rate limit, shared by all callers. */
export const QUOTA = { callCount: 20, windowMs: 1000 };

/** Numbers of accepted and rejected requests in one second. */
export interface ResponseCounts {
  accepted: number;
  rejected: number;
}

export const HISTORY_SECONDS = 30;
