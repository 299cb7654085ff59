// The preview server. The daemon starts it in a sandbox, and offers it that sandbox's stills, listings and type checks.
import fs from 'node:fs';
import net from 'node:net';
import os from 'node:os';
import path from 'node:path';
import {KEPT_PACKAGES_FOLDER} from '../bundle/kept-packages';
import {StepAside} from '../step-aside';
import {Renderer} from './renderer';
import {typecheck} from './typecheck';
import {frame, readRequest, type Job} from './wire';

const IDLE_MS = 1000 * Number(process.env.SANDBOX_PREVIEW_IDLE_SECONDS || 300);
/** A command that has this much unread output is left to the real CLI, which can be made to wait. */
const MAX_UNREAD_BYTES = 16 << 20;
/** `headless-shell.sh` makes a file here for each browser that is not a worker's, named by its process id. */
const OTHER_BROWSERS = '/tmp/.preview-other-browsers';
/** The daemon removes what has such a name after a command was killed. */
const TEMP_FOLDER = path.join(os.tmpdir(), 'remotion-preview-server');

const renderer = new Renderer(TEMP_FOLDER, isOtherBrowserOpen);
let openConnections = 0;

function isOtherBrowserOpen(): boolean {
  const ids = fs.existsSync(OTHER_BROWSERS) ? fs.readdirSync(OTHER_BROWSERS) : [];
  const endedIds = ids.filter((id) => !fs.existsSync(`/proc/${id}`));
  endedIds.forEach((id) => fs.rmSync(path.join(OTHER_BROWSERS, id), {force: true}));
  return endedIds.length < ids.length;
}

function answer(job: Job): Promise<number> {
  const [program, tool, action] = job.argv;
  if (job.argv.join(' ') === 'npm run typecheck') {
    return typecheck(job);
  }
  if (program === 'npx' && tool === 'remotion' && (action === 'still' || action === 'compositions')) {
    return renderer.answer(job);
  }
  throw new StepAside('the command is unknown');
}

/** Closing the connection without an exit status is how the server steps aside. */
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
    console.error(`stepping aside: ${(error as Error).message}`);
    socket.end();
  }
}

async function endIfIdle(): Promise<void> {
  if (openConnections === 0) {
    server.close();
    await renderer.endWorker();
    fs.rmSync(KEPT_PACKAGES_FOLDER, {recursive: true, force: true});
    process.exit();
  }
}

const idleTimer = setTimeout(endIfIdle, IDLE_MS);
const server = net.createServer(async (socket) => {
  openConnections += 1;
  await serve(socket);
  openConnections -= 1;
  idleTimer.refresh();
});

const socketPath = process.env.SANDBOX_PREVIEW_SOCKET ?? '';
// These are left by a server that was killed.
fs.rmSync(socketPath, {force: true});
fs.rmSync(TEMP_FOLDER, {recursive: true, force: true});
fs.mkdirSync(OTHER_BROWSERS, {recursive: true});
fs.watch(OTHER_BROWSERS, () => renderer.freeMemoryIfWanted());
// The daemon waits for this line.
server.listen(socketPath, () => console.log('listening'));
