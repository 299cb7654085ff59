// Hands this process's work to the server, if it is a tool that the server keeps loaded. Since the tool itself asks,
// it does not matter which shell, script or package manager has started it.
import {spawnSync} from 'node:child_process';
import path from 'node:path';
import {isatty} from 'node:tty';
import {isMainThread} from 'node:worker_threads';
import {toolCallOf} from '../tools';

const HELPER = '/.sandbox/helper';
const STEPPED_ASIDE = 75;

/** Returns only if the tool is to run by itself. */
export function askServer(): void {
  // The daemon sets this for the commands for which it has started the server.
  if (!process.env.SANDBOX_PREVIEW_REPORT || process.env.SANDBOX_PREVIEW !== 'on' || !isMainThread) {
    return;
  }
  const [, script = '', ...words] = process.argv;
  // Asking from npx spares its search for the tool, which takes longer than a still.
  const argv = [path.basename(script) === 'npx' ? 'npx' : script, ...words];
  // The server has neither this process's terminal nor its options for Node.
  if (!toolCallOf(argv, process.cwd()) || isatty(1) || process.execArgv.length > 0) {
    return;
  }
  const {status} = spawnSync(HELPER, ['ask', ...argv], {stdio: 'inherit'});
  if (status !== null && status !== STEPPED_ASIDE) {
    process.exit(status);
  }
  // If this is npx, the tool that it starts is not to ask again.
  delete process.env.SANDBOX_PREVIEW_REPORT;
}
