// Watches the programs that Remotion starts. Their command lines are the same from its CLI, and from its CommonJS
// and ES module builds, which have no code in common that could be patched.
import {ChildProcess} from 'node:child_process';

/** There is a file here for each browser that is not the server's, named by its process id. */
export const OTHER_BROWSERS = '/tmp/.preview-other-browsers';

interface Launcher {
  spawn(this: ChildProcess, options: {args?: unknown[]}): unknown;
}

export interface LaunchListener {
  /** Returns the command line to run instead. */
  before?(argv: string[]): string[];
  after?(argv: string[], child: ChildProcess): void;
}

export function onLaunch(listener: LaunchListener): void {
  const launcher = ChildProcess.prototype as unknown as Launcher;
  const spawn = launcher.spawn;
  launcher.spawn = function (options) {
    // Node takes numbers too, and turns them into text later.
    const argv = (options.args ?? []).map(String);
    options.args = listener.before?.(argv) ?? argv;
    const result = spawn.call(this, options);
    listener.after?.(argv, this);
    return result;
  };
}

/** Returns nothing for a program that is not one of Remotion's browsers. */
export function browserProfileIn(argv: string[]): string | undefined {
  const option = argv.find((word) => /^--user-data-dir=.*\/puppeteer_dev_chrome_profile-/.test(word));
  return option?.slice('--user-data-dir='.length);
}
