import { once } from 'node:events';
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { connect, createServer, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import * as v from 'valibot';
import { decodeValue, encodeValue } from '../../base/codec.ts';
import {
  getMemberAddress,
  type MemberDescriptor,
  MemberDescriptorSchema,
} from '../../protocol/rendezvous.ts';
import { parseJson } from '../../protocol/signaling-messages.ts';
import { FRAME_BYTES_MAX, WIRE_VERSION } from '../../seam/seam.ts';
import { DIRECTORY_MODE, FILE_MODE } from './files.ts';

/** The limit of macOS, which is the lowest. */
const SOCKET_PATH_BYTES_MAX = 103;
const LENGTH_BYTES = 4;
const ENTRY_SUFFIX = '.json';

/** The content of a member's entry file, and its first message on each connection. */
const PeerEntrySchema = v.object({
  wireVersion: v.number(),
  descriptor: MemberDescriptorSchema,
  socketPath: v.string(),
});
export type PeerEntry = v.InferOutput<typeof PeerEntrySchema>;

export interface LocalPeerEvents {
  /** A peer connected or disconnected. */
  onChange(): void;
  onMessage(address: string, message: unknown): void;
}

/** Lists the entry files in `directory`, including those of processes that have terminated. */
export function listEntryFiles(directory: string): string[] {
  return readdirSync(directory).filter((fileName) => fileName.endsWith(ENTRY_SUFFIX));
}

/** Returns a path in `socketDirectory` if that is short enough, so that containers that share it can connect. */
function createSocketPath(socketDirectory: string, boot: string): string {
  if (process.platform === 'win32') return `\\\\.\\pipe\\heddle-${boot}`;
  const path = join(socketDirectory, boot);
  if (Buffer.byteLength(path) > SOCKET_PATH_BYTES_MAX)
    return join(mkdtempSync(join(tmpdir(), `heddle-${boot}-`)), 'socket');
  mkdirSync(socketDirectory, { recursive: true, mode: DIRECTORY_MODE });
  return path;
}

function deleteEntry(entryPath: string, { socketPath, descriptor }: PeerEntry): void {
  rmSync(entryPath, { force: true });
  if (process.platform === 'win32') return;
  const isTemporary = dirname(socketPath).includes(`heddle-${descriptor.boot}-`);
  rmSync(isTemporary ? dirname(socketPath) : socketPath, { force: true, recursive: isTemporary });
}

function writeMessage(socket: Socket, message: unknown): void {
  // A stopped process reads nothing. The layers above tolerate lost messages.
  if (socket.writableLength > FRAME_BYTES_MAX) return;
  const bytes = encodeValue(message);
  const header = Buffer.alloc(LENGTH_BYTES);
  header.writeUInt32BE(bytes.length);
  socket.write(Buffer.concat([header, bytes]));
}

function readMessages(socket: Socket, onMessage: (message: unknown) => void): void {
  let bodyLength: number | undefined;
  socket.on('readable', () => {
    for (
      let bytes = socket.read(bodyLength ?? LENGTH_BYTES);
      bytes;
      bytes = socket.read(bodyLength ?? LENGTH_BYTES)
    ) {
      // The end of the stream returns a partial message.
      if (bytes.length < (bodyLength ?? LENGTH_BYTES)) return;
      const isHeader = bodyLength === undefined;
      bodyLength = isHeader ? bytes.readUInt32BE() : undefined;
      if (!isHeader) onMessage(decodeValue(bytes));
    }
  });
}

/**
 * The connections among the members that share a directory. Each listens on a local socket, which its entry file names,
 * and connects to those that were there first. The kernel closes the connections of a process that terminates.
 */
export class LocalPeers {
  /** By address. Two members that join at once connect to each other, and so have two sockets. */
  private readonly peers = new Map<string, { entry: PeerEntry; sockets: Set<Socket> }>();
  private readonly sockets = new Set<Socket>();
  private readonly server = createServer((socket) => this.addSocket(socket));
  private readonly entry: PeerEntry;
  private readonly entryPath: string;
  private readonly directory: string;
  private readonly events: LocalPeerEvents;

  constructor(
    directory: string,
    socketDirectory: string,
    descriptor: MemberDescriptor,
    events: LocalPeerEvents,
  ) {
    this.directory = directory;
    this.events = events;
    this.entry = {
      wireVersion: WIRE_VERSION,
      descriptor,
      socketPath: createSocketPath(socketDirectory, descriptor.boot),
    };
    this.entryPath = join(directory, descriptor.boot + ENTRY_SUFFIX);
  }

  listEntries(): PeerEntry[] {
    return Array.from(this.peers.values(), ({ entry }) => entry);
  }

  /** The entry is written before the directory is read, so of two concurrent joins at least one finds the other. */
  async connectPeers(): Promise<void> {
    const { server, entry, entryPath, directory } = this;
    // Without `exclusive`, the primary of `node:cluster` would own the socket, and keep it open after this worker's death.
    await once(server.listen({ path: entry.socketPath, exclusive: true }), 'listening');
    writeFileSync(`${entryPath}.tmp`, JSON.stringify(entry), { mode: FILE_MODE });
    renameSync(`${entryPath}.tmp`, entryPath);
    const paths = listEntryFiles(directory).map((fileName) => join(directory, fileName));
    await Promise.all(paths.filter((path) => path !== entryPath).map((path) => this.connectPeer(path)));
  }

  sendMessage(address: string, message: unknown): void {
    const [socket] = this.peers.get(address)?.sockets ?? [];
    if (socket) writeMessage(socket, message);
  }

  broadcastMessage(message: unknown): void {
    for (const address of this.peers.keys()) this.sendMessage(address, message);
  }

  close(): void {
    this.server.close();
    this.peers.clear();
    for (const socket of this.sockets) socket.destroy();
    deleteEntry(this.entryPath, this.entry);
  }

  private async connectPeer(entryPath: string): Promise<void> {
    let entry: PeerEntry | undefined;
    try {
      entry = parseJson(PeerEntrySchema, readFileSync(entryPath, 'utf8'));
      if (!entry) return;
      const socket = connect(entry.socketPath);
      await once(socket, 'connect');
      if (this.server.listening) this.addSocket(socket, entry);
      else socket.destroy();
    } catch (error) {
      // The member has left or terminated, or its backlog is full because it is stopped.
      const { code = '' } = error as NodeJS.ErrnoException;
      if (!['ENOENT', 'ECONNREFUSED', 'ECONNRESET', 'EAGAIN'].includes(code)) throw error;
      if (entry && code !== 'EAGAIN') deleteEntry(entryPath, entry);
    }
  }

  /** A stopped process cannot send its entry, so an outgoing connection uses `knownEntry` from its file. */
  private addSocket(socket: Socket, knownEntry?: PeerEntry): void {
    let address: string | undefined;
    const addPeer = (entry: PeerEntry): void => {
      address = getMemberAddress(entry.descriptor);
      this.peers.getOrInsert(address, { entry, sockets: new Set() }).sockets.add(socket);
      this.events.onChange();
    };
    this.sockets.add(socket);
    // `close` follows every error.
    socket.on('error', () => {});
    socket.on('close', () => {
      const peer = this.peers.get(address ?? '');
      this.sockets.delete(socket);
      if (!peer?.sockets.delete(socket) || peer.sockets.size > 0) return;
      this.peers.delete(address as string);
      this.events.onChange();
    });
    readMessages(socket, (message) => {
      if (address) this.events.onMessage(address, message);
      else if (v.is(PeerEntrySchema, message)) addPeer(message);
      else socket.destroy();
    });
    if (!knownEntry) return;
    writeMessage(socket, this.entry);
    addPeer(knownEntry);
  }
}
