import {setTimeout as sleep} from 'node:timers/promises';
import {errorOfReply, SandboxError, showWarning} from './error.js';
import type {Abortable} from './types.js';

export const SANDBOXES = '/api/v1/sandboxes';
const MAX_PAUSE_MS = 60_000;

export type Query = Record<string, string | boolean | readonly string[] | undefined>;

export interface RequestOptions extends Abortable {
  query?: Query;
  json?: unknown;
  /** Gives the body anew for each attempt. */
  content?: () => string | Uint8Array | AsyncIterable<Uint8Array>;
  headers?: Record<string, string>;
  /** If false, the request is sent again only if it has certainly had no effect. */
  repeatable?: boolean;
  repeatableAfter503?: boolean;
  retries?: number;
}

/** Sends requests, and sends them again where that is safe. */
export class Transport {
  readonly #token: string;

  constructor(
    readonly url: string,
    token: string,
    readonly retries: number,
  ) {
    this.#token = token;
  }

  authorization(): Record<string, string> {
    return {authorization: `Bearer ${this.#token}`};
  }

  /** Gives the JSON of the reply, and shows its warning. */
  async json<Reply>(method: string, path: string, options: RequestOptions = {}): Promise<Reply> {
    const reply = await this.send(method, path, options, (response) => response.json());
    // The reply to a GET only repeats the warning of an earlier request.
    if (method !== 'GET') showWarning((reply as {warning?: string}).warning);
    return reply as Reply;
  }

  /** A failure within `read` counts as a broken connection, unless it is a `SandboxError`. */
  async send<Reply>(
    method: string,
    path: string,
    options: RequestOptions,
    read: (response: Response) => Reply | Promise<Reply>,
  ): Promise<Reply> {
    const {signal, repeatable = true, repeatableAfter503 = repeatable, retries = this.retries} = options;
    for (let attempt = 0; ; attempt++) {
      const request: RequestInit = {
        method,
        headers: {...this.authorization(), ...options.headers},
        body: options.content ? options.content() : JSON.stringify(options.json),
        duplex: 'half',
        // With any other rule, `fetch` keeps a copy of a streamed body in memory.
        redirect: 'error',
        signal,
      };
      let pause = backoff(attempt);
      let error: SandboxError;
      let mayRetry: boolean;
      try {
        const response = await fetch(this.url + path + queryString(options.query), request);
        if (response.ok) return await read(response);
        error = errorOfReply(response.status, await response.text());
        mayRetry = response.status === 429 || (response.status === 503 && repeatableAfter503);
        pause = Math.min(Number(response.headers.get('retry-after')) * 1000 || pause, MAX_PAUSE_MS);
      } catch (cause) {
        signal?.throwIfAborted();
        if (cause instanceof SandboxError) throw cause;
        error = this.noAnswer(cause);
        mayRetry = repeatable || (rootCause(cause) as NodeJS.ErrnoException).code === 'ECONNREFUSED';
      }
      if (!mayRetry || attempt >= retries) throw error;
      await sleep(pause, undefined, {signal});
    }
  }

  noAnswer(cause: unknown): SandboxError {
    return new SandboxError({error: `no answer from ${this.url} (SANDBOX_URL): ${rootCause(cause)}`}, {cause});
  }
}

export function backoff(attempt: number): number {
  return Math.min(100 * 2 ** attempt, MAX_PAUSE_MS);
}

/** Makes a caller's text one segment of a path. `fetch` would resolve `.` and `..`. */
export function segment(text: string): string {
  if (['', '.', '..'].includes(text)) throw new RangeError(`"${text}" is no possible name`);
  return encodeURIComponent(text);
}

function queryString(query: Query = {}): string {
  const parameters = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) parameters.append(name, String(value));
  }
  return parameters.size > 0 ? `?${parameters}` : '';
}

function rootCause(error: unknown): unknown {
  return error instanceof Error && error.cause ? rootCause(error.cause) : error;
}
