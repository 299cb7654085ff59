import {setTimeout as sleep} from 'node:timers/promises';
import {SandboxError, showWarning} from './error.js';
import {EventParser, type CommandEvent, type Exit} from './events.js';
import {backoff, segment, type Transport} from './transport.js';
import type {Abortable, Wire} from './types.js';

const MAX_OUTPUT_CHARACTERS = 16 << 20;
/** Each piece counts for this much more, so that millions of tiny ones can't fill the memory. */
const PIECE_OVERHEAD = 32;

export interface Listeners {
  onOutput?: (text: string, stream: 'stdout' | 'stderr') => void;
  /** Follows a Remotion render. */
  onProgress?: (progress: Wire['Progress']) => void;
}

export interface Result extends Exit {
  ok: boolean;
  stdout: string;
  stderr: string;
  /** Both streams, in the order in which they were read. */
  output: string;
  /** Whether output is missing. Its end is always there. */
  truncated: boolean;
}

/** A command in a sandbox. It outlives any one connection. */
export class Command {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(
    transport: Transport,
    sandboxPath: string,
    readonly id: string,
  ) {
    this.#transport = transport;
    this.#path = `${sandboxPath}/execs/${segment(id)}`;
  }

  /** Gives all events from the start, and ends with `exit`. A broken connection repeats and skips none. */
  async *events({signal}: Abortable = {}): AsyncGenerator<CommandEvent> {
    let lastId: string | undefined;
    for (let failures = 0; ; failures++) {
      const parser = new EventParser(lastId);
      const headers = lastId ? {'last-event-id': lastId} : undefined;
      const body = await this.#transport.send('GET', `${this.#path}/events`, {headers, signal}, ({body}) => body);
      let hasExited = false;
      let cause: unknown = 'the connection closed before the command had ended';
      try {
        // Reading on after the exit lets the connection be used again.
        for await (const piece of body ?? []) {
          failures = 0;
          for (const event of parser.feed(piece)) {
            hasExited = event.type === 'exit';
            yield event;
          }
        }
      } catch (error) {
        signal?.throwIfAborted();
        cause = error;
      }
      if (hasExited) return;
      if (failures >= this.#transport.retries) throw this.#transport.noAnswer(cause);
      await sleep(backoff(failures), undefined, {signal});
      lastId = parser.lastId;
    }
  }

  /** Follows the command to its end. An abort stops only the waiting. */
  async wait({signal, onOutput, onProgress}: Listeners & Abortable = {}): Promise<Result> {
    const pieces: {type: string; text: string}[] = [];
    let length = 0;
    let truncated = false;
    let exit: Exit = {exitCode: -1, durationMs: 0};
    for await (const event of this.events({signal})) {
      if (event.type === 'exit') exit = event;
      else if (event.type === 'gap') truncated = true;
      else if (event.type === 'progress') onProgress?.(event);
      else {
        onOutput?.(event.text, event.type);
        pieces.push(event);
        length += event.text.length + PIECE_OVERHEAD;
        while (length > MAX_OUTPUT_CHARACTERS) {
          length -= (pieces.shift()?.text.length ?? 0) + PIECE_OVERHEAD;
          truncated = true;
        }
      }
    }
    const join = (...types: string[]) => pieces.map(({type, text}) => (types.includes(type) ? text : '')).join('');
    const {exitCode, durationMs, code, error, warning, hint} = exit;
    showWarning(warning);
    const output = {stdout: join('stdout'), stderr: join('stderr'), output: join('stdout', 'stderr'), truncated};
    return {ok: exitCode === 0 && !code, exitCode, durationMs, code, error, warning, hint, ...output};
  }

  state({signal}: Abortable = {}): Promise<Wire['ExecState']> {
    return this.#transport.json('GET', this.#path, {signal});
  }

  /** Writes to an input that is open, and waits while the command does not read. `close` then ends the input. */
  async write(input: string | Uint8Array, {close, signal}: {close?: boolean} & Abortable = {}): Promise<void> {
    const options = {query: {close}, content: () => input, signal, repeatable: false};
    await this.#transport.json('POST', `${this.#path}/stdin`, options);
  }

  /** Sends a signal such as `SIGINT` to the command's process group. */
  async signal(name: string, {signal}: Abortable = {}): Promise<void> {
    const json: Wire['SignalRequest'] = {signal: name};
    await this.#transport.json('POST', `${this.#path}/signal`, {json, signal, repeatable: false});
  }

  async resize(size: Wire['SizeRequest'], {signal}: Abortable = {}): Promise<void> {
    await this.#transport.json('POST', `${this.#path}/resize`, {json: size, signal});
  }

  /** Returns once none of the command's processes is left. */
  async cancel({signal}: Abortable = {}): Promise<void> {
    await this.#transport.json('DELETE', this.#path, {signal});
  }
}

/** Starts the command at most once. */
export async function start(
  transport: Transport,
  sandboxPath: string,
  json: Wire['ExecRequest'],
  signal?: AbortSignal,
): Promise<void> {
  const path = `${sandboxPath}/execs`;
  try {
    await transport.json('POST', path, {json, signal, repeatable: false, repeatableAfter503: true});
  } catch (error) {
    if (!(error instanceof SandboxError) || error.status) throw error;
    // After no answer, the daemon knows a repeat by its id, unless it has restarted. That takes longer than
    // one try at once, so there must be no later one.
    await transport.json('POST', path, {json, signal, retries: 0});
  }
}
