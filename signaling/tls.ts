import { X509Certificate } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile, rename, writeFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { dirname, join } from 'node:path';
import { createSecureContext } from 'node:tls';
import { HeddleError } from '../src/base/errors.ts';
import type { ServerOptions } from './options.ts';

const DAY_MS = 24 * 3_600_000;
const CERTIFICATE_VALIDITY_MS = 365 * DAY_MS;
const RENEW_BEFORE_EXPIRY_MS = 30 * DAY_MS;

export interface TlsCredentials {
  cert: string;
  key: string;
}

/** `altNames` lists the host names and IP addresses for the subjectAltName of a self-signed certificate. */
export async function loadCredentials(
  tls: NonNullable<ServerOptions['tls']>,
  dataDir: string,
  altNames: string[],
): Promise<TlsCredentials> {
  const pemPath = join(dataDir, 'tls', 'self-signed.pem');
  try {
    const credentials =
      tls === 'self-signed'
        ? await loadOrCreateSelfSigned(pemPath, altNames)
        : { cert: await readFile(tls.cert, 'utf8'), key: await readFile(tls.key, 'utf8') };
    if (!credentials.cert || !credentials.key) throw new Error('the certificate or key file is empty');
    createSecureContext(credentials);
    return credentials;
  } catch (cause) {
    const hint =
      tls === 'self-signed'
        ? `delete ${pemPath}`
        : 'tls.cert must be a PEM certificate and tls.key its unencrypted PEM key';
    const message = `The TLS certificate cannot be used (${(cause as Error).message}); ${hint}.`;
    throw new HeddleError('invalid-argument', message, { cause });
  }
}

/** Reuses the certificate at `pemPath` if possible, because each device must manually trust a new one. */
async function loadOrCreateSelfSigned(pemPath: string, altNames: string[]): Promise<TlsCredentials> {
  if (existsSync(pemPath)) {
    const pem = await readFile(pemPath, 'utf8');
    const certificate = new X509Certificate(pem);
    const remainingMs = certificate.validToDate.getTime() - Date.now();
    const hasAllNames = altNames.every((name) =>
      isIP(name) ? certificate.checkIP(name) : certificate.checkHost(name),
    );
    if (remainingMs > RENEW_BEFORE_EXPIRY_MS && hasAllNames) return { cert: pem, key: pem };
  }
  // Imported lazily: the module is large, and most startups do not generate a certificate.
  const { generate } = await import('selfsigned');
  const generatedPems = await generate([{ name: 'commonName', value: 'Heddle' }], {
    keyType: 'ec',
    algorithm: 'sha256',
    notBeforeDate: new Date(Date.now() - DAY_MS),
    notAfterDate: new Date(Date.now() + CERTIFICATE_VALIDITY_MS),
    extensions: [
      { name: 'basicConstraints', cA: false },
      { name: 'extKeyUsage', serverAuth: true },
      {
        name: 'subjectAltName',
        altNames: altNames.map((name) => (isIP(name) ? { type: 7, ip: name } : { type: 2, value: name })),
      },
    ],
  });
  const pem = `${generatedPems.cert}\n${generatedPems.private}\n`;
  const tempPath = `${pemPath}.${process.pid}`;
  await mkdir(dirname(pemPath), { recursive: true });
  await writeFile(tempPath, pem, { mode: 0o600 });
  await rename(tempPath, pemPath);
  return { cert: pem, key: pem };
}
