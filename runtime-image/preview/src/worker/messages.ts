// What the server and a worker say to each other.
import type {Reason} from '../step-aside';
import type {ToolCall} from '../tools';

export interface Task extends ToolCall {
  cwd: string;
  env: Record<string, string>;
}

export type Ending =
  | {type: 'exit'; code: number}
  | {type: 'step-aside'; reason: Reason; message: string}
  /** A new worker is to run the command, as when a package that this one has loaded has changed. */
  | {type: 'outdated'};

export type WorkerMessage = Ending | {type: 'output'; stream: 'stdout' | 'stderr'; text: string};

/** A tool that stays loaded in a worker. It prints to the process's own streams. */
export interface Tool {
  /** Returns the exit status. */
  run(words: string[]): Promise<number>;
  /** Runs after the command has been answered, and before the next. */
  cleanUp?(code: number): Promise<void>;
}
