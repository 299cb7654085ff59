// Tells a browser when the sandbox is short of memory. Chromium sees only the host's, so it keeps 512 MiB of decoded
// frames, and no flag lowers that without changing how pages run.
import type {ChildProcess} from 'node:child_process';
import fs from 'node:fs';

const CHECK_INTERVAL_MS = 500;
/** The browser then keeps no decoded image, or half as many. */
const LEVELS = [
  {level: 'critical', shareInUse: 0.8},
  {level: 'moderate', shareInUse: 0.65},
];
/** These are the files of cgroup v2 and v1. */
const STATISTICS = ['/sys/fs/cgroup/memory.stat', '/sys/fs/cgroup/memory/memory.stat'];

/** Cached files do not count, because the kernel drops those by itself. */
function bytesInUse(statistics: string): number {
  const counts = [...statistics.matchAll(/^(?:anon|rss|shmem) (\d+)$/gm)];
  return counts.reduce((sum, [, bytes]) => sum + Number(bytes), 0);
}

/** The browser writes its port and path there once it listens. */
function addressOf(profileFolder: string): string {
  const [port, path] = fs.readFileSync(`${profileFolder}/DevToolsActivePort`, 'utf8').split('\n');
  return `ws://127.0.0.1:${port}${path}`;
}

export function reportPressureTo(browser: ChildProcess, profileFolder: string, memoryBytes: number): void {
  const file = STATISTICS.find((candidate) => fs.existsSync(candidate));
  if (!file) {
    return;
  }
  let socket: WebSocket | undefined;
  const check = (): void => {
    try {
      const share = bytesInUse(fs.readFileSync(file, 'utf8')) / memoryBytes;
      const level = LEVELS.find(({shareInUse}) => share > shareInUse)?.level;
      if (level) {
        socket ??= new WebSocket(addressOf(profileFolder));
        socket.send(JSON.stringify({id: 1, method: 'Memory.simulatePressureNotification', params: {level}}));
      }
    } catch {
      // The browser does not listen yet, or the socket is still connecting. The next check tries again.
    }
  };
  const timer = setInterval(check, CHECK_INTERVAL_MS).unref();
  browser.once('exit', () => clearInterval(timer));
}
