import type {Wire} from './types.js';

export interface Exit {
  exitCode: number;
  durationMs: number;
  /** Why the command failed, such as `EXIT_STATUS` or `TIMEOUT`. */
  code?: string;
  error?: string;
  /** Why the preview server has stepped aside. */
  warning?: string;
  /** What may help after the failure. */
  hint?: string;
}

/** A `gap` says that the daemon dropped some output before it was read. */
export type CommandEvent =
  | {type: 'stdout' | 'stderr'; text: string}
  | ({type: 'progress'} & Wire['Progress'])
  | {type: 'gap'}
  | ({type: 'exit'} & Exit);

const KNOWN_TYPES = ['stdout', 'stderr', 'progress', 'gap', 'exit'];

/** Parses one connection's server-sent events, which may arrive in pieces of any size. */
export class EventParser {
  readonly #decoder = new TextDecoder();
  #unfinished = '';

  /** `lastId` is the number of the last whole event, after which another connection can go on. */
  constructor(public lastId?: string) {}

  *feed(piece: Uint8Array): Generator<CommandEvent> {
    const blocks = (this.#unfinished + this.#decoder.decode(piece, {stream: true})).split('\n\n');
    this.#unfinished = blocks.pop() ?? '';
    for (const block of blocks) {
      const lines = block.split('\n');
      const field = (name: string) => lines.find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
      const type = field('event') ?? '';
      this.lastId = field('id') ?? this.lastId;
      if (KNOWN_TYPES.includes(type)) yield {...JSON.parse(field('data') ?? ''), type};
    }
  }
}
