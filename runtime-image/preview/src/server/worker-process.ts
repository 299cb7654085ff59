// The server's handle on a worker: the process that keeps one tool loaded.
import {fork, type ChildProcess} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import type {ToolCall} from '../tools';
import type {Ending, Task, WorkerMessage} from '../worker/messages';
import type {Job} from './wire';

/** V8 and malloc would otherwise each keep hundreds of MiB of freed memory, which the sandbox's commands need. */
const SMALL_HEAP = '--heap-growing-percent=30';
const SMALL_MALLOC = {MALLOC_ARENA_MAX: '1', MALLOC_MMAP_THRESHOLD_: '131072'};
/** Nobody reads this reason. It makes the queue end the worker. */
const CALLER_HAS_GONE: Ending = {type: 'step-aside', reason: 'crashed', message: 'the caller has gone'};

/** Returns each process whose command line names that folder, and all that descend from them. */
function processesOf(folder: string): Set<number> {
  const parents = new Map<number, number>();
  const found = new Set<number>();
  for (const name of fs.readdirSync('/proc').filter((entry) => /^\d+$/.test(entry))) {
    try {
      const status = fs.readFileSync(`/proc/${name}/status`, 'utf8');
      parents.set(Number(name), Number(/^PPid:\s*(\d+)/m.exec(status)?.[1]));
      if (fs.readFileSync(`/proc/${name}/cmdline`, 'utf8').includes(folder)) {
        found.add(Number(name));
      }
    } catch {
      // It has ended meanwhile.
    }
  }
  for (const id of found) {
    [...parents.keys()].filter((child) => parents.get(child) === id).forEach((child) => found.add(child));
  }
  return found;
}

export class WorkerProcess {
  private readonly child: ChildProcess;
  private readonly tempFolder: string;
  private readonly ended: Promise<Ending>;
  private hasEnded = false;
  private isNew = true;

  constructor(
    readonly key: string,
    job: Job,
    parentOfTempFolder: string,
  ) {
    fs.mkdirSync(parentOfTempFolder, {recursive: true});
    this.tempFolder = fs.mkdtempSync(path.join(parentOfTempFolder, 'worker-'));
    // The argument lets `processesOf` find it. A browser has the folder in its own, and may outlive a killed worker.
    this.child = fork(path.join(__dirname, '../worker/main.js'), [this.tempFolder], {
      cwd: job.cwd,
      env: {...this.environmentFor(job), ...SMALL_MALLOC},
      execArgv: [SMALL_HEAP],
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    this.ended = new Promise((resolve) => {
      const noteEnd = (): void => {
        this.hasEnded = true;
        this.killProcesses();
        resolve({type: 'step-aside', reason: 'crashed', message: 'its worker or browser has ended'});
      };
      this.child.on('exit', noteEnd);
      this.child.on('error', noteEnd);
    });
  }

  isUsable(): boolean {
    return !this.hasEnded && fs.existsSync(this.tempFolder);
  }

  async run(call: ToolCall, job: Job): Promise<Ending> {
    const aborted = new Promise<Ending>((resolve) => {
      job.signal.addEventListener('abort', () => resolve(CALLER_HAS_GONE));
    });
    let hasPrinted = false;
    const answered = new Promise<Ending>((resolve) => {
      this.child.on('message', (message: WorkerMessage) => {
        if (message.type === 'output') {
          hasPrinted = true;
          job.write(message.stream, message.text);
        } else {
          resolve(message);
        }
      });
    });
    this.child.send({...call, cwd: job.cwd, env: this.environmentFor(job)} satisfies Task);
    const ending = await Promise.race([answered, aborted, this.ended]);
    this.child.removeAllListeners('message');
    // A worker may have been dying since before this command, which a new one can then still answer.
    const wasAlreadyLost = this.hasEnded && !hasPrinted && !this.isNew && ending.type === 'step-aside';
    this.isNew = false;
    return wasAlreadyLost ? {type: 'outdated'} : ending;
  }

  async kill(): Promise<void> {
    this.killProcesses();
    this.child.kill('SIGKILL');
    await this.ended;
    await fs.promises.rm(this.tempFolder, {recursive: true, force: true, maxRetries: 3});
  }

  /** A tool that the worker's own code starts must not ask the server, where it would wait for this worker. */
  private environmentFor(job: Job): Record<string, string> {
    return {...job.env, TMPDIR: this.tempFolder, SANDBOX_PREVIEW_WORKER: '1', SANDBOX_PREVIEW_REPORT: ''};
  }

  private killProcesses(): void {
    for (const id of processesOf(this.tempFolder)) {
      try {
        process.kill(id, 'SIGKILL');
      } catch {
        // It has ended meanwhile.
      }
    }
  }
}
