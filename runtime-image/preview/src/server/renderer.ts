// Gives stills and listings to one worker, in turn, and decides when that worker is replaced.
import {setTimeout as sleep} from 'node:timers/promises';
import {StepAside} from '../step-aside';
import type {Ending} from '../worker/messages';
import {workerKeyFor} from './eligibility';
import type {Job} from './wire';
import {WorkerProcess} from './worker-process';

/** Behind a command that takes longer than this, the others go to the real CLI. */
const MAX_TURN_MS = 10_000;
const QUEUE_POLL_MS = 5;

export class Renderer {
  private worker: WorkerProcess | undefined;
  /** The first of these has its turn. The daemon allows 32 commands at once, which bounds it. */
  private readonly queue: Job[] = [];
  private turnStartedAt = 0;

  constructor(
    private readonly tempFolder: string,
    /** Tells whether another program has a browser open, and so needs the memory. */
    private readonly isMemoryWanted: () => boolean,
  ) {}

  async answer(job: Job): Promise<number> {
    // This spares a command that must step aside the wait.
    workerKeyFor(job);
    this.queue.push(job);
    try {
      await this.waitForTurn(job);
      let ending = await this.runInWorker(job);
      if (ending.type === 'outdated') {
        ending = await this.runInWorker(job);
      }
      if (ending.type !== 'exit') {
        throw new StepAside(ending.type === 'step-aside' ? ending.reason : 'the packages keep changing');
      }
      return ending.code;
    } finally {
      this.queue.splice(this.queue.indexOf(job), 1);
      this.freeMemoryIfWanted();
    }
  }

  freeMemoryIfWanted(): void {
    if (this.queue.length === 0 && this.isMemoryWanted()) {
      void this.endWorker();
    }
  }

  async endWorker(): Promise<void> {
    const worker = this.worker;
    this.worker = undefined;
    await worker?.kill().catch(console.error);
  }

  private async waitForTurn(job: Job): Promise<void> {
    while (this.queue[0] !== job) {
      if (Date.now() - this.turnStartedAt > MAX_TURN_MS) {
        throw new StepAside('an earlier command is slow');
      }
      await sleep(QUEUE_POLL_MS, undefined, {signal: job.signal});
    }
    this.turnStartedAt = Date.now();
  }

  private async runInWorker(job: Job): Promise<Ending> {
    const key = workerKeyFor(job);
    if (this.worker?.key !== key || !this.worker.isUsable()) {
      await this.endWorker();
    }
    job.signal.throwIfAborted();
    this.worker ??= new WorkerProcess(key, job, this.tempFolder);
    const ending = await this.worker.run(job);
    // After anything but a success, a page or a timer of that command may still be at work.
    if (ending.type !== 'exit' || ending.code !== 0) {
      await this.endWorker();
    }
    return ending;
  }
}
