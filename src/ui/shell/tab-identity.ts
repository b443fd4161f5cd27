import { useEffect } from 'react';
import { useLiveState, useSession } from '../controls/session-context.ts';
import { getDisplayIdentity, getInitials, useDisplayName } from '../model/display-identity.ts';

/**
 * Sets `document.title` and the favicon from the member's display identity, which identifies a hidden tab.
 */
export function TabIdentity(): null {
  const { selfId, statusSuffix } = useLiveState(({ cluster: { snapshot } }) => ({
    selfId: snapshot.self,
    statusSuffix: snapshot.state === 'left' ? ' (left)' : snapshot.shape.offline ? ' (offline)' : '',
  }));
  const name = useDisplayName(selfId);
  const roomName = useSession().room.name;
  useEffect(() => {
    const { hue } = getDisplayIdentity(selfId);
    const iconSvg = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">
      <circle cx="16" cy="16" r="16" fill="oklch(0.81 ${statusSuffix ? 0 : 0.125} ${hue})"/>
      <text x="16" y="21.5" fill="#10121a" font-family="sans-serif" font-size="15" font-weight="700" text-anchor="middle">${getInitials(name)}</text>
    </svg>`;
    document.title = `${name}${statusSuffix} · ${roomName} · Heddle`;
    document
      .querySelector('link[rel="icon"]')
      ?.setAttribute('href', `data:image/svg+xml,${encodeURIComponent(iconSvg)}`);
  }, [selfId, name, roomName, statusSuffix]);
  return null;
}
