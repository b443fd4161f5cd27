import { useContext, useState } from 'react';
import { getDraftKey, useDrafts } from '../model/drafts.ts';
import { SessionContext } from './session-context.ts';

/** Like `useState`, but stores the value under `name` for this tab and room. Without `name`, it is component state. */
export function useDraft<Value>(
  name: string | undefined,
  defaultValue: Value,
): [Value, (value: Value) => void] {
  const key = getDraftKey(useContext(SessionContext)?.room.secret ?? '', name ?? '');
  const storedValue = useDrafts((drafts) => drafts[key] as Value | undefined);
  const componentState = useState(defaultValue);
  if (name === undefined) return componentState;
  return [storedValue ?? defaultValue, (value) => useDrafts.setState({ [key]: value })];
}
