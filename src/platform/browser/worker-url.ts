import workerUrl from '../worker/main.ts?worker&url';

/** The package build replaces this module, so that the application's bundler emits the built worker as an asset. */
export const getWorkerUrl = (): string | URL => workerUrl;

/** Only the package build has a slim worker. */
export const getSlimWorkerUrl = getWorkerUrl;
