// A worker of the preview server. It keeps one tool loaded, and runs one command at a time.
import fs from 'node:fs';
import {Snapshot} from '../files';
import {StepAside} from '../step-aside';
import type {Ending, Task, Tool, WorkerMessage} from './messages';
import {RemotionCli} from './remotion';
import {TypeChecker} from './typescript';

const MAX_CLEAN_UP_MS = 10_000;

const startedAt = Date.now();
let tool: Tool | undefined;
let loadedModules: Snapshot | undefined;
/** What is printed between commands is dropped. */
let isRunning = false;

function send(message: WorkerMessage): void {
  process.send?.(message);
}

/** The server then kills the browsers, and steps aside from a command that was running. */
function die(): void {
  process.kill(process.pid, 'SIGKILL');
}

async function run(task: Task): Promise<Ending> {
  if (loadedModules?.changes().length) {
    return {type: 'outdated'};
  }
  // Remotion does not change back if it fails while it bundles.
  process.chdir(task.cwd);
  Object.keys(process.env).forEach((name) => delete process.env[name]);
  Object.assign(process.env, task.env);
  isRunning = true;
  try {
    tool ??= task.tool === 'remotion' ? new RemotionCli(task.script, die) : new TypeChecker(task.script);
    return {type: 'exit', code: await tool.run(task.words)};
  } catch (error) {
    const reason = error instanceof StepAside ? error.reason : 'crashed';
    return {type: 'step-aside', reason, message: (error as Error).message};
  } finally {
    isRunning = false;
  }
}

async function answer(task: Task): Promise<void> {
  const ending = await run(task);
  send(ending);
  const files = Object.keys(require.cache);
  if (!files.every((file) => loadedModules?.has(file))) {
    loadedModules = new Snapshot(files, startedAt);
  }
  if (ending.type !== 'exit') {
    return;
  }
  const deadline = setTimeout(die, MAX_CLEAN_UP_MS);
  await tool?.cleanUp?.(ending.code);
  clearTimeout(deadline);
}

for (const stream of ['stdout', 'stderr'] as const) {
  process[stream].write = (chunk: string | Uint8Array): boolean => {
    if (isRunning) {
      send({type: 'output', stream, text: Buffer.from(chunk).toString()});
    }
    return true;
  };
}
// A tool's own process would have ended before an error that comes after its exit.
process.on('uncaughtException', () => isRunning && die());
// At the memory limit, the kernel then kills this process and its browsers before any command. gVisor has no such file.
fs.writeFile('/proc/self/oom_score_adj', '1000', () => undefined);

let previous = Promise.resolve();
process.on('message', (task: Task) => {
  previous = previous.then(() => answer(task)).catch(die);
});
