// The server's handle on a worker: the process that holds Remotion, the bundler and the browser.
import {fork, type ChildProcess} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import type {Ending, WorkerMessage} from '../worker/messages';
import type {Job} from './wire';

/** esbuild is written in Go, and by default spends a third of a first bundle on collecting a heap that is still small. */
const FEWER_COLLECTIONS = {GOGC: '400', GOMEMLIMIT: '256MiB'};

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
      env: {...job.env, ...FEWER_COLLECTIONS, TMPDIR: this.tempFolder, SANDBOX_PREVIEW_WORKER: '1'},
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    this.ended = new Promise((resolve) => {
      const noteEnd = (): void => {
        this.hasEnded = true;
        this.killProcesses();
        resolve({type: 'step-aside', reason: 'the worker has ended'});
      };
      this.child.on('exit', noteEnd);
      this.child.on('error', noteEnd);
    });
  }

  isUsable(): boolean {
    return !this.hasEnded && fs.existsSync(this.tempFolder);
  }

  async run(job: Job): Promise<Ending> {
    const aborted = new Promise<Ending>((resolve) => {
      job.signal.addEventListener('abort', () => resolve({type: 'step-aside', reason: 'the caller has gone'}));
    });
    const answered = new Promise<Ending>((resolve) => {
      this.child.on('message', (message: WorkerMessage) => {
        if (message.type === 'output') {
          job.write(message.stream, message.text);
        } else {
          resolve(message);
        }
      });
    });
    this.child.send(job.argv.slice(job.argv.indexOf('remotion') + 1));
    const ending = await Promise.race([answered, aborted, this.ended]);
    this.child.removeAllListeners('message');
    return ending;
  }

  async kill(): Promise<void> {
    this.killProcesses();
    this.child.kill('SIGKILL');
    await this.ended;
    await fs.promises.rm(this.tempFolder, {recursive: true, force: true, maxRetries: 3});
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
