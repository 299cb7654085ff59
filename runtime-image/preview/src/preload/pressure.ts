// Tells a browser when the sandbox is short of memory. Chromium sees only the host's, so it keeps 512 MiB of decoded
// frames, and no flag lowers that without changing how pages run.
import type {ChildProcess} from 'node:child_process';
import fs from 'node:fs';
import {shareOfMemoryInUse} from '../memory-use';

const CHECK_INTERVAL_MS = 500;
/** The browser then keeps no decoded image, or half as many. */
const LEVELS = [
  {level: 'critical', shareInUse: 0.8},
  {level: 'moderate', shareInUse: 0.65},
];

/** The browser writes its port and path there once it listens. */
function addressOf(profileFolder: string): string {
  const [port, path] = fs.readFileSync(`${profileFolder}/DevToolsActivePort`, 'utf8').split('\n');
  return `ws://127.0.0.1:${port}${path}`;
}

export function reportPressureTo(browser: ChildProcess, profileFolder: string): void {
  let socket: WebSocket | undefined;
  const check = (): void => {
    try {
      const share = shareOfMemoryInUse();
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
