/** Replaces the method `target[key]` until the returned function is called. */
export function patchMethod<Target, Key extends keyof Target>(
  target: Target,
  key: Key,
  createReplacement: (originalMethod: Target[Key]) => Target[Key],
): () => void {
  const originalMethod = target[key];
  target[key] = createReplacement(originalMethod);
  return () => {
    target[key] = originalMethod;
  };
}

/** Replaces the result of the getter `prototype[key]` until the returned function is called. */
export function patchGetter<Target, Key extends keyof Target>(
  prototype: Target,
  key: Key,
  computeValue: (instance: Target, originalValue: Target[Key]) => Target[Key],
): () => void {
  const descriptor = Object.getOwnPropertyDescriptor(prototype, key) as PropertyDescriptor;
  Object.defineProperty(prototype, key, {
    get() {
      return computeValue(this, descriptor.get?.call(this));
    },
  });
  return () => void Object.defineProperty(prototype, key, descriptor);
}
