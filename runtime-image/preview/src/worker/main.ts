// A worker of the preview server. It runs one command at a time, and the server kills it after any failure.
import '../compile-cache';
import fs from 'node:fs';
import {startEarlyBundle} from '../bundle';
import {isCurrent, snapshotOf, type PackageSnapshot} from '../files';
import {load} from '../remotion';
import {StepAside, stepAsideIf} from '../step-aside';
import {expectedBrowserOptions} from './arguments';
import {Browsers} from './browsers';
import {Cli} from './cli';
import type {Ending, WorkerMessage} from './messages';

const MAX_CLEAN_UP_MS = 10_000;

const startedAt = Date.now();
let cli: Cli;
let loadedPackages: PackageSnapshot | undefined;
let loadedFileCount = 0;
/** The command that is running gets what is printed. Between commands, it is dropped. */
let onOutput: (message: WorkerMessage) => void = () => undefined;

function send(message: WorkerMessage): void {
  process.send?.(message);
}

/** The server then kills the browsers, and leaves a command that was running to the real CLI. */
function die(): void {
  process.kill(process.pid, 'SIGKILL');
}

/** esbuild and the browser are started first, so that they get ready while this process loads Remotion. */
async function start(firstWords: string[]): Promise<void> {
  const root = process.cwd();
  load<{config(options: object): void}>(root, 'dotenv').config({quiet: true});
  const bundleStarted = startEarlyBundle(root);
  const browsers = new Browsers(root, die);
  const browserOptions = expectedBrowserOptions(root, firstWords);
  if (browserOptions) {
    browsers.openAhead(browserOptions);
  }
  await bundleStarted;
  cli = new Cli(root, browsers);
  let hasWarned = false;
  onOutput = () => (hasWarned = true);
  await cli.readConfig();
  stepAsideIf(hasWarned, 'the CLI has a warning about the project');
}

async function run(words: string[]): Promise<Ending> {
  if (loadedPackages && !isCurrent(loadedPackages)) {
    return {type: 'outdated'};
  }
  onOutput = send;
  const code = await cli.run(words);
  onOutput = () => undefined;
  return {type: 'exit', code};
}

async function forgetCommand(): Promise<void> {
  const loadedFiles = Object.keys(require.cache);
  if (loadedFiles.length !== loadedFileCount) {
    loadedFileCount = loadedFiles.length;
    loadedPackages = snapshotOf(process.cwd(), loadedFiles, startedAt);
  }
  const deadline = setTimeout(die, MAX_CLEAN_UP_MS);
  await cli.forgetCommand();
  clearTimeout(deadline);
}

function stepAside(error: unknown): void {
  send({type: 'step-aside', reason: String(error)});
}

for (const stream of ['stdout', 'stderr'] as const) {
  process[stream].write = (chunk: string | Uint8Array): boolean => {
    onOutput({type: 'output', stream, text: Buffer.from(chunk).toString()});
    return true;
  };
}
process.exit = (): never => {
  throw new StepAside('the CLI refuses the command');
};
process.on('uncaughtException', die);
// At the memory limit, the kernel then kills this process and its browsers before any command. gVisor has no such file.
fs.writeFile('/proc/self/oom_score_adj', '1000', () => undefined);

// A command is answered before it is cleaned up after, and the next one waits for that.
let ready: Promise<void> | undefined;
process.on('message', (words: string[]) => {
  ready ??= start(words);
  const answered = ready.then(() => run(words));
  answered.then(send, stepAside);
  // The server ends this process after a failure, so there is then nothing to clean up.
  ready = answered.then(forgetCommand, () => undefined);
});
