import { type CSSProperties, memo, type ReactElement } from 'react';
import { getDisplayIdentity, getInitials, useDisplayName } from '../model/display-identity.ts';
import { useSession } from './session-context.ts';

/** Returns a style that sets `--hue`, from which the style sheets compute the colours of member `id`. */
export function getHueStyle(id: string): CSSProperties {
  return { '--hue': getDisplayIdentity(id).hue } as CSSProperties;
}

export const Avatar = memo(function Avatar({ id }: { id: string }): ReactElement {
  const name = useDisplayName(id);
  return <span className="avatar" style={getHueStyle(id)} data-initials={getInitials(name)} aria-hidden />;
});

export const MemberLabel = memo(function MemberLabel({ id }: { id: string }): ReactElement {
  const name = useDisplayName(id);
  const { self } = useSession().cluster;
  return (
    <span className="member-label" title={`Member ${id}`}>
      <Avatar id={id} />
      <span className="member-name">{name}</span>
      {id === self && <span className="member-self"> you</span>}
    </span>
  );
});
