import {Duplex} from 'node:stream';
import {text} from 'node:stream/consumers';
import {errorOfReply, SandboxError} from './error.js';
import type {Transport} from './transport.js';

const MAX_MESSAGE_BYTES = 256 << 10;
const NORMAL_CLOSURES = [1000, 1005];

/** Opens one TCP connection to a sandbox's loopback, which a WebSocket carries. */
export async function openPort(transport: Transport, path: string, signal?: AbortSignal): Promise<Duplex> {
  const {WebSocket} = await import('ws');
  const socket = new WebSocket(transport.url + path, {headers: transport.authorization()});
  const stream = new Duplex({
    signal,
    read: () => socket.resume(),
    write(bytes: Buffer, _encoding, done) {
      // An empty message would end the input.
      if (bytes.length === 0) return done();
      for (let start = 0; start < bytes.length; start += MAX_MESSAGE_BYTES) {
        const end = start + MAX_MESSAGE_BYTES;
        socket.send(bytes.subarray(start, end), end >= bytes.length ? done : undefined);
      }
    },
    final: (done) => socket.send(Buffer.alloc(0), () => done()),
    destroy(error, done) {
      socket.terminate();
      done(error);
    },
  });
  socket.on('message', (bytes) => stream.push(bytes) || socket.pause());
  socket.on('error', (cause) => stream.destroy(transport.noAnswer(cause)));
  socket.on('close', (code) => {
    if (NORMAL_CLOSURES.includes(code)) stream.push(null);
    else stream.destroy(new SandboxError({error: 'the connection to the port was reset'}));
  });
  socket.on('unexpected-response', async (_request, reply) => {
    stream.destroy(errorOfReply(reply.statusCode ?? 0, await text(reply).catch(() => '')));
  });
  return new Promise((resolve, reject) => {
    stream.once('error', reject);
    socket.once('open', () => resolve(stream.off('error', reject)));
  });
}
