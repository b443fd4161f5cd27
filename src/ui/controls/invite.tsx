import { Check, Copy, CopyPlus, QrCode } from 'lucide-react';
import { QRCodeSVG } from 'qrcode.react';
import { type ReactElement, useEffect, useState } from 'react';
import type { ActionOutcome } from '../model/action-outcome.ts';
import { buildInviteLink, fetchLanOrigin, isLoopbackOrigin } from '../model/room.ts';
import { Button } from './button.tsx';
import { Dialog, Notice, OutcomeMessage } from './containers.tsx';
import { useSession } from './session-context.ts';

/** The maximum link length whose QR code a phone camera can still scan. */
const QR_CHARACTERS_MAX = 1_000;

export function OpenTabButton({ isPrimary }: { isPrimary?: boolean }): ReactElement {
  return (
    <Button
      variant={isPrimary ? 'primary' : undefined}
      icon={CopyPlus}
      title="Open another tab"
      onClick={() => open(location.href, '_blank', 'noopener')}
    >
      <span className="button-text">Open another tab</span>
    </Button>
  );
}

export function InviteButton(): ReactElement {
  const session = useSession();
  return (
    <Button icon={QrCode} title="Invite link" onClick={() => session.showDialog({ dialog: 'invite' })}>
      <span className="button-text">Invite link</span>
    </Button>
  );
}

export function InviteDialog(): ReactElement {
  const { room } = useSession();
  const [lanOrigin, setLanOrigin] = useState<string>();
  const [copyOutcome, setCopyOutcome] = useState<ActionOutcome>();
  useEffect(() => {
    if (room.signaling && isLoopbackOrigin()) fetchLanOrigin().then(setLanOrigin);
  }, [room]);
  const inviteUrl = buildInviteLink(room, room.isDefault ? 'Shared playground' : room.name, lanOrigin);
  const copyLink = (): Promise<void> =>
    navigator.clipboard.writeText(inviteUrl).then(
      () => setCopyOutcome({ isError: false, text: 'Copied.' }),
      () =>
        setCopyOutcome({
          isError: true,
          text: 'The browser would not copy it. Select the link and copy it yourself.',
        }),
    );
  return (
    <Dialog title="Invite to this room">
      {() => (
        <div className="stack">
          <p className="hint">
            Anyone who has this link can spend the room’s budgets. Its secret never reaches the server.
            {room.token && ' The link also contains the server’s access token.'}
          </p>
          {inviteUrl.length <= QR_CHARACTERS_MAX && (
            <QRCodeSVG
              className="qr-code"
              value={inviteUrl}
              size={200}
              marginSize={3}
              level="M"
              title="QR code of the invite link"
            />
          )}
          <div className="field-row">
            <input
              readOnly
              aria-label="Invite link"
              value={inviteUrl}
              onFocus={(event) => event.target.select()}
            />
            <Button variant="primary" icon={copyOutcome?.isError === false ? Check : Copy} onClick={copyLink}>
              Copy
            </Button>
          </div>
          <OutcomeMessage outcome={copyOutcome} />
          {!room.signaling && (
            <Notice severity="neutral">
              This page has no server, so the link joins only tabs of this browser. For other devices, serve
              it with <code>heddle serve</code>.
            </Notice>
          )}
          {room.signaling && isLoopbackOrigin() && !lanOrigin && (
            <Notice severity="neutral">
              This address works on this machine only. For other devices, start the server with{' '}
              <code>heddle serve --host 0.0.0.0 --https</code>.
            </Notice>
          )}
        </div>
      )}
    </Dialog>
  );
}
