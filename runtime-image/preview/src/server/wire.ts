// What the server and a command's process say to each other. `src/helper/ask.rs` gives the format.
import type {Socket} from 'node:net';

const LENGTH_BYTES = 4;
/** More than Linux allows for a process's arguments and environment together. */
const MAX_REQUEST_BYTES = 8 << 20;

export interface Command {
  cwd: string;
  argv: string[];
  env: Record<string, string>;
}

export type Stream = 'stdout' | 'stderr';
const KINDS = {stdout: 1, stderr: 2, exit: 3, reason: 4};

/** Returns nothing while the request is incomplete. */
export function parseRequest(received: Buffer): Command | undefined {
  if (received.length < LENGTH_BYTES) {
    return undefined;
  }
  const end = LENGTH_BYTES + received.readUInt32BE();
  if (end > MAX_REQUEST_BYTES) {
    throw new Error('the request is too long');
  }
  if (received.length < end) {
    return undefined;
  }
  const text = new TextDecoder('utf-8', {fatal: true}).decode(received.subarray(LENGTH_BYTES, end));
  const [cwd = '', argumentCount, ...words] = text.split('\0').slice(0, -1);
  const argv = words.slice(0, Number(argumentCount));
  const variables = words.slice(argv.length).map((pair) => {
    const equalsAt = pair.indexOf('=');
    return [pair.slice(0, equalsAt), pair.slice(equalsAt + 1)];
  });
  return {cwd, argv, env: Object.fromEntries(variables) as Record<string, string>};
}

export function readRequest(socket: Socket): Promise<Command> {
  return new Promise((resolve, reject) => {
    let received = Buffer.alloc(0);
    socket.on('close', () => reject(new Error('the connection was closed')));
    socket.on('data', (chunk: Buffer) => {
      received = Buffer.concat([received, chunk]);
      try {
        const command = parseRequest(received);
        if (command) {
          resolve(command);
        }
      } catch (error) {
        reject(error);
      }
    });
  });
}

export function frame(kind: keyof typeof KINDS, payload: Buffer): Buffer {
  const header = Buffer.alloc(1 + LENGTH_BYTES);
  header.writeUInt8(KINDS[kind]);
  header.writeUInt32BE(payload.length, 1);
  return Buffer.concat([header, payload]);
}

/** One command, as the parts of the server see it. */
export interface Job extends Command {
  /** Aborted when the command's process has gone, as after a timeout or a cancel. */
  signal: AbortSignal;
  write(stream: Stream, text: string): void;
}
