/** The result of a user action, as text to display. */
export interface ActionOutcome {
  isError: boolean;
  text: string;
}

/** Replaces the library messages whose advice applies only to code. */
const MESSAGE_BY_CODE: Record<string, string> = {
  'arbiter-unreachable': 'The arbiter did not reply. Try again when this tab is connected to it.',
  'lease-lost': 'This tab’s lease ended, so another member may be the holder now.',
  unauthorized: 'The server now requires an access token that this tab does not have. Reload to enter it.',
};

export function describeError({ code = '', message }: { code?: string; message: string }): string {
  return MESSAGE_BY_CODE[code] ?? message;
}

export function createErrorOutcome(error: unknown): ActionOutcome {
  return { isError: true, text: error instanceof Error ? describeError(error) : String(error) };
}
