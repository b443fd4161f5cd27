/** An identity is used only while both locks are held. The page lock outlives a worker, because routines may still be running. */
export const getPageLockName = (id: string): string => `${id}.page`;
export const getWorkerLockName = (id: string): string => `${id}.worker`;
