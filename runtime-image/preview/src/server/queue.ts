// Gives one tool's commands to its worker, in turn, and decides when that worker is replaced.
import path from 'node:path';
import {setTimeout as sleep} from 'node:timers/promises';
import {filesBelow, versionOf} from '../files';
import {StepAside} from '../step-aside';
import type {ToolCall} from '../tools';
import type {Ending} from '../worker/messages';
import type {Job} from './wire';
import {WorkerProcess} from './worker-process';

/** Behind a command that takes longer than this, the others run by themselves. */
const MAX_TURN_MS = 30_000;
const QUEUE_POLL_MS = 5;
/** These tell only how a tool was started, so commands that differ in them share a worker. */
const SET_BY_LAUNCHERS = /^(npm_.*|_|COLOR|EDITOR|INIT_CWD|NODE|OLDPWD|PATH|PWD|SHLVL|SANDBOX_PREVIEW_REPORT)$/;
const FONT_FOLDERS = ['.fonts', '.local/share/fonts', '.config/fontconfig'];

/** Returns what a worker's loaders and browsers take in only once. A command for which it differs needs a new worker. */
function workerKeyFor({tool, script}: ToolCall, {cwd, env}: Job): string {
  const variables = Object.entries(env).filter(([name]) => !SET_BY_LAUNCHERS.test(name));
  const settings = ['.env', 'tsconfig.json'].map((name) => path.join(cwd, name));
  const fonts = FONT_FOLDERS.flatMap((folder) => filesBelow(path.join(env.HOME ?? '/', folder)));
  const files = tool === 'remotion' ? [...settings, ...fonts] : [];
  return JSON.stringify([script, cwd, variables.sort(), files.map(versionOf)]);
}

export class Queue {
  private worker: WorkerProcess | undefined;
  /** The first of these has its turn. Each has a process, so the sandbox's limit on those bounds them. */
  private readonly jobs: Job[] = [];
  private turnStartedAt = 0;

  constructor(private readonly tempFolder: string) {}

  async answer(call: ToolCall, job: Job): Promise<number> {
    this.jobs.push(job);
    try {
      await this.waitForTurn(job);
      let ending = await this.runInWorker(call, job);
      if (ending.type === 'outdated') {
        ending = await this.runInWorker(call, job);
      }
      if (ending.type === 'step-aside') {
        throw new StepAside(ending.reason, ending.message);
      }
      if (ending.type === 'outdated') {
        throw new StepAside('busy', 'the packages keep changing');
      }
      return ending.code;
    } finally {
      this.jobs.splice(this.jobs.indexOf(job), 1);
    }
  }

  async endWorkerIfIdle(): Promise<void> {
    if (this.jobs.length === 0) {
      await this.endWorker();
    }
  }

  private async endWorker(): Promise<void> {
    const worker = this.worker;
    this.worker = undefined;
    await worker?.kill().catch(console.error);
  }

  private async waitForTurn(job: Job): Promise<void> {
    while (this.jobs[0] !== job) {
      if (Date.now() - this.turnStartedAt > MAX_TURN_MS) {
        throw new StepAside('busy', `an earlier command has taken more than ${MAX_TURN_MS / 1000} s`);
      }
      await sleep(QUEUE_POLL_MS, undefined, {signal: job.signal});
    }
    this.turnStartedAt = Date.now();
  }

  private async runInWorker(call: ToolCall, job: Job): Promise<Ending> {
    const key = workerKeyFor(call, job);
    if (this.worker?.key !== key || !this.worker.isUsable()) {
      await this.endWorker();
    }
    job.signal.throwIfAborted();
    this.worker ??= new WorkerProcess(key, job, this.tempFolder);
    const ending = await this.worker.run(call, job);
    // A worker that has refused a command has not begun it, and is as good as before.
    const isRefusal = ending.type === 'step-aside' && ending.reason === 'unsupported';
    if (ending.type !== 'exit' && !isRefusal) {
      await this.endWorker();
    }
    return ending;
  }
}
