import { LoaderCircle, LogIn, RotateCcw } from 'lucide-react';
import { type ReactElement, type ReactNode, useEffect, useState } from 'react';
import { SECRET_LENGTH_MIN } from '../../platform/browser/index.ts';
import { Button } from '../controls/button.tsx';
import { Form, TextField, useTextInput } from '../controls/fields.tsx';
import { readToken, retryWithToken } from '../model/room.ts';

export function Logo(): ReactElement {
  return <img src="icon.svg" alt="" width="26" height="26" />;
}

function MessageScreen({ title, children }: { title: string; children: ReactNode }): ReactElement {
  return (
    <main className="screen">
      <div className="card">
        <Logo />
        <h1>{title}</h1>
        {children}
      </div>
    </main>
  );
}

export function JoiningScreen(): ReactElement {
  return (
    <main className="screen">
      <h1 className="loading-label">
        <LoaderCircle aria-hidden /> Joining the room
      </h1>
    </main>
  );
}

export function DisconnectedScreen(): ReactElement {
  return (
    <MessageScreen title="You have left the room">
      <p>
        This tab returned its units to the pool. If the server could not be reached, they stay in this browser
        until you come back or their lease expires.
      </p>
      <Button variant="primary" icon={LogIn} autoFocus onClick={() => location.reload()}>
        Join again
      </Button>
    </MessageScreen>
  );
}

/** Displays a fatal `error` with the corrective action for its `code`. */
export function ErrorScreen({ error }: { error: { code?: string; message: string } }): ReactElement {
  const retryButton = (
    <Button icon={RotateCcw} onClick={() => location.reload()}>
      Try again
    </Button>
  );
  switch (error.code) {
    case 'insecure-context':
      return (
        <MessageScreen title="Heddle needs HTTPS">
          <p role="alert">
            {error.message} Browsers keep locks and encryption for HTTPS and localhost, and Heddle needs both.
          </p>
          <ul>
            <li>
              On the machine that runs the server, open{' '}
              <code>http://localhost{location.port && `:${location.port}`}</code>.
            </li>
            <li>
              For other devices, start it with <code>heddle serve --host 0.0.0.0 --https</code> and open the
              address that it prints.
            </li>
          </ul>
        </MessageScreen>
      );
    case 'storage-failed':
      return (
        <MessageScreen title="Heddle needs storage">
          <p role="alert">
            A tab writes down what it may spend before it spends, so it cannot work without storage. Allow
            cookies and site data for {location.host}, or free some disk space, then try again.
          </p>
          <p className="error-detail">{error.message}</p>
          {retryButton}
        </MessageScreen>
      );
    case 'worker-failed':
      return <WorkerFailureScreen message={error.message}>{retryButton}</WorkerFailureScreen>;
    case 'unauthorized':
      return <TokenPrompt />;
    case 'invalid-argument':
      return (
        <MessageScreen title="This link is not a whole invitation">
          <p role="alert">
            A room’s secret has at least {SECRET_LENGTH_MIN} characters. Copy the link again, up to its very
            end.
          </p>
          <p className="error-detail">{error.message}</p>
          <a className="button" href={location.pathname}>
            Go to this browser’s own room
          </a>
        </MessageScreen>
      );
    default:
      return (
        <MessageScreen title="Heddle cannot go on in this tab">
          <p role="alert">{error.message}</p>
          {retryButton}
        </MessageScreen>
      );
  }
}

const SERVER_POLL_INTERVAL_MS = 1_000;

/** Joining a room loads a worker script, which fails while the server is down. Reloads the page when it responds again. */
function WorkerFailureScreen({ message, children }: { message: string; children: ReactNode }): ReactElement {
  const [failureCount, setFailureCount] = useState(0);
  useEffect(() => {
    const probeServer = async (): Promise<void> => {
      const isReachable = await fetch(location.pathname, { method: 'HEAD', cache: 'no-store' }).then(
        ({ ok }) => ok,
        () => false,
      );
      if (!isReachable) setFailureCount(failureCount + 1);
      else if (failureCount > 0) location.reload();
    };
    const timer = setTimeout(probeServer, failureCount > 0 ? SERVER_POLL_INTERVAL_MS : 0);
    return () => clearTimeout(timer);
  }, [failureCount]);
  return failureCount > 0 ? (
    <MessageScreen title="The server is out of reach">
      <p role="alert">
        Opening a room needs the server. Start it again with <code>npm start</code> or{' '}
        <code>heddle serve</code>, and this tab will continue.
      </p>
    </MessageScreen>
  ) : (
    <MessageScreen title="Heddle cannot start its worker">
      <p role="alert">{message}</p>
      {children}
    </MessageScreen>
  );
}

function TokenPrompt(): ReactElement {
  const tokenInput = useTextInput('');
  const isRejected = readToken() !== undefined;
  const submitToken = (): void => {
    const token = tokenInput.parseValue();
    if (token) retryWithToken(token);
  };
  return (
    <MessageScreen
      title={isRejected ? 'The server refused this access token' : 'This server needs an access token'}
    >
      <p role="alert">
        {isRejected && 'The token is wrong, or the server now has another one. '}
        Enter the token that it was started with, in <code>heddle serve --token</code>. This browser will
        remember it.
      </p>
      <Form onSubmit={submitToken}>
        <TextField label="Access token" type="password" input={tokenInput}>
          <Button type="submit" variant="primary">
            Join
          </Button>
        </TextField>
      </Form>
    </MessageScreen>
  );
}
