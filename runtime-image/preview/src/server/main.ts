// The preview server. The daemon starts it in a sandbox, whose stills, listings and type checks are then offered to it.
import fs from 'node:fs';
import net from 'node:net';
import os from 'node:os';
import path from 'node:path';
import {OTHER_BROWSERS} from '../launches';
import {shareOfMemoryInUse} from '../memory-use';
import {StepAside} from '../step-aside';
import {toolCallOf} from '../tools';
import {Queue} from './queue';
import {frame, readRequest, type Job} from './wire';

const IDLE_MS = 1000 * Number(process.env.SANDBOX_PREVIEW_IDLE_SECONDS || 300);
/** A command that has this much unread output is left to the tool itself, which can be made to wait. */
const MAX_UNREAD_BYTES = 16 << 20;
/** Past this, a still could reach the memory limit, and the kernel would end the worker that takes longest to warm up. */
const MAX_SHARE_OF_MEMORY = 0.85;
/** The daemon removes what has such a name after a command was killed. */
const TEMP_FOLDER = path.join(os.tmpdir(), 'remotion-preview-server');

const queues = {remotion: new Queue(TEMP_FOLDER), typescript: new Queue(TEMP_FOLDER)};
let openConnections = 0;

function isOtherBrowserOpen(): boolean {
  const ids = fs.existsSync(OTHER_BROWSERS) ? fs.readdirSync(OTHER_BROWSERS) : [];
  const endedIds = ids.filter((id) => !fs.existsSync(`/proc/${id}`));
  endedIds.forEach((id) => fs.rmSync(path.join(OTHER_BROWSERS, id), {force: true}));
  return endedIds.length < ids.length;
}

async function endIdleWorkers(): Promise<void> {
  await Promise.all(Object.values(queues).map((queue) => queue.endWorkerIfIdle()));
}

function freeMemoryIfWanted(): void {
  if (isOtherBrowserOpen()) {
    void endIdleWorkers();
  }
}

async function answer(job: Job): Promise<number> {
  const call = toolCallOf(job.argv, job.cwd);
  if (!call) {
    throw new StepAside('unsupported', "the program is not in this folder's node_modules");
  }
  if (isOtherBrowserOpen()) {
    throw new StepAside('memory', 'another command has a browser open, and needs the memory');
  }
  if (call.tool === 'remotion' && shareOfMemoryInUse() > MAX_SHARE_OF_MEMORY) {
    await queues.typescript.endWorkerIfIdle();
  }
  return queues[call.tool].answer(call, job);
}

async function serve(socket: net.Socket): Promise<void> {
  const gone = new AbortController();
  socket.on('error', () => gone.abort());
  socket.on('close', () => gone.abort());
  try {
    const code = await answer({
      ...(await readRequest(socket)),
      signal: gone.signal,
      write(stream, text) {
        socket.write(frame(stream, Buffer.from(text)));
        if (socket.writableLength > MAX_UNREAD_BYTES) {
          socket.destroy();
        }
      },
    });
    socket.end(frame('exit', Buffer.of(code)));
  } catch (error) {
    const reason = error instanceof StepAside ? error.reason : 'crashed';
    socket.end(frame('reason', Buffer.from(`${reason} ${(error as Error).message}`)));
  }
}

async function endIfIdle(): Promise<void> {
  if (openConnections === 0) {
    server.close();
    await endIdleWorkers();
    process.exit();
  }
}

const idleTimer = setTimeout(endIfIdle, IDLE_MS);
const server = net.createServer(async (socket) => {
  openConnections += 1;
  await serve(socket);
  openConnections -= 1;
  idleTimer.refresh();
  freeMemoryIfWanted();
});

const socketPath = process.env.SANDBOX_PREVIEW_SOCKET ?? '';
// These are left by a server that was killed.
fs.rmSync(socketPath, {force: true});
fs.rmSync(TEMP_FOLDER, {recursive: true, force: true});
fs.mkdirSync(OTHER_BROWSERS, {recursive: true});
fs.watch(OTHER_BROWSERS, freeMemoryIfWanted);
// The daemon waits for this line.
server.listen(socketPath, () => console.log('listening'));
