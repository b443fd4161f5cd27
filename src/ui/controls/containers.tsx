import { Info, type LucideIcon, TriangleAlert, X } from 'lucide-react';
import { type ComponentProps, type ReactElement, type ReactNode, useId } from 'react';
import type { ActionOutcome } from '../model/action-outcome.ts';
import { Button } from './button.tsx';
import { useSession } from './session-context.ts';

interface SectionProps {
  title: string;
  /** Secondary text rendered after `title`. */
  subtitle?: ReactNode;
  actions?: ReactNode;
  className?: string;
  children: ReactNode;
}

function Section({
  heading: Heading,
  title,
  subtitle,
  actions,
  className,
  children,
}: SectionProps & { heading: 'h2' | 'h3' }) {
  const id = useId();
  return (
    <section className={className} aria-labelledby={id}>
      <div className="section-header">
        <Heading id={id}>{title}</Heading>
        {subtitle && <span className="section-subtitle">{subtitle}</span>}
        {actions && <div className="section-actions">{actions}</div>}
      </div>
      {children}
    </section>
  );
}

export function Card({ className = '', ...props }: SectionProps): ReactElement {
  return <Section heading="h2" className={`card ${className}`} {...props} />;
}

/** A section with an `h3` heading, for use inside a card. */
export function Subsection({ className = '', ...props }: SectionProps): ReactElement {
  return <Section heading="h3" className={`subsection ${className}`} {...props} />;
}

/** A scroll container. `tabIndex={0}` makes it scrollable with the keyboard. */
export function ScrollArea({
  label,
  className = '',
  ...divProps
}: ComponentProps<'div'> & { label: string }): ReactElement {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex lint/a11y/useSemanticElements: keyboard scrolling requires a focusable element
    <div role="group" aria-label={label} tabIndex={0} className={`scroll-area ${className}`} {...divProps} />
  );
}

export type Severity = 'success' | 'warning' | 'error' | 'neutral';

export function Chip({
  severity = 'neutral',
  icon: Icon,
  children,
}: {
  severity?: Severity;
  icon?: LucideIcon;
  children: ReactNode;
}): ReactElement {
  return (
    <span className="chip" data-severity={severity}>
      {Icon && <Icon aria-hidden />}
      {children}
    </span>
  );
}

export function Notice({
  severity,
  children,
  action,
}: {
  severity: Severity;
  children: ReactNode;
  action?: ReactNode;
}): ReactElement {
  const Icon = severity === 'neutral' ? Info : TriangleAlert;
  return (
    <div className="notice" data-severity={severity} role={severity === 'error' ? 'alert' : 'status'}>
      <Icon aria-hidden />
      <div>{children}</div>
      {action}
    </div>
  );
}

/** A live region that displays `outcome.text`, or `placeholder` if `outcome` is undefined. */
export function OutcomeMessage({
  outcome,
  placeholder,
}: {
  outcome: ActionOutcome | undefined;
  placeholder?: string;
}): ReactElement {
  return (
    <p className={outcome?.isError ? 'outcome-message error' : 'outcome-message'} role="status">
      {outcome?.text ?? placeholder}
    </p>
  );
}

export function EmptyState({ children }: { children: ReactNode }): ReactElement {
  return <p className="empty-state">{children}</p>;
}

function openAsModal(dialog: HTMLDialogElement | null): void {
  if (dialog && !dialog.open) dialog.showModal();
}

/** A modal dialog that is open while mounted. `children` is a render function that receives `closeDialog`. */
export function Dialog(props: { title: string; children(close: () => void): ReactNode }): ReactElement {
  const session = useSession();
  const id = useId();
  // `dialog.close()` restores the focus. Its `close` event fires one frame later, so `showDialog` is called
  // directly.
  const closeDialog = (): void => {
    const dialog = document.getElementById(id) as HTMLDialogElement | null;
    if (!dialog) return;
    dialog.close();
    session.showDialog(undefined);
  };
  return (
    <dialog
      id={id}
      ref={openAsModal}
      className="dialog"
      aria-label={props.title}
      onCancel={closeDialog}
      onClose={closeDialog}
    >
      <h2>{props.title}</h2>
      {props.children(closeDialog)}
      <Button variant="tertiary" isSmall icon={X} aria-label="Close" onClick={closeDialog} />
    </dialog>
  );
}
