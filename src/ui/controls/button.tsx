import type { LucideIcon } from 'lucide-react';
import type { ComponentProps, ReactElement } from 'react';

interface ButtonProps extends ComponentProps<'button'> {
  icon?: LucideIcon;
  variant?: 'primary' | 'tertiary' | 'danger';
  isSmall?: boolean;
}

/**
 * `disabled` sets `aria-disabled` instead of the native attribute, so that a button keeps the focus when it
 * becomes disabled.
 */
export function Button({
  icon: Icon,
  variant,
  isSmall,
  disabled,
  onClick,
  children,
  ...buttonProps
}: ButtonProps): ReactElement {
  return (
    <button
      type="button"
      className="button"
      data-variant={variant}
      data-small={isSmall || undefined}
      data-icon-only={children === undefined || undefined}
      aria-disabled={disabled || undefined}
      onClick={disabled ? (event) => event.preventDefault() : onClick}
      {...buttonProps}
    >
      {Icon && <Icon aria-hidden />}
      {children}
    </button>
  );
}
