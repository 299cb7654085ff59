import {randomUUID} from 'node:crypto';
import type {Abortable, Wire} from './types.js';

/** A list of arguments, or a string for `sh -c`. */
export type CommandLine = string | readonly string[];

/** The fields of a create, which the daemon's `docs/runs.md` describes. */
export interface CreateOptions extends Omit<Wire['CreateRequest'], 'workflowExecutionId'>, Abortable {
  /** A UUID. By default a random one. */
  id?: string;
}

export interface CommandOptions
  extends Pick<Wire['ExecRequest'], 'cwd' | 'env' | 'timeoutSeconds' | 'keepChildren'>,
    Abortable {
  input?: string | Uint8Array;
}

/** A `service` has no deadline, and `stdin` keeps the input open. */
export interface StartOptions extends CommandOptions, Pick<Wire['ExecRequest'], 'service' | 'stdin' | 'tty'> {}

export function execRequest(line: CommandLine, options: StartOptions): Wire['ExecRequest'] & {id: string} {
  const [command, ...args] = typeof line === 'string' ? ['sh', '-c', line] : line;
  if (command === undefined) throw new RangeError('the command is an empty list');
  const {cwd, env, keepChildren, service, stdin, tty} = options;
  return {
    id: randomUUID(),
    command,
    args,
    scope: 'container',
    timeoutSeconds: Math.ceil(options.timeoutSeconds ?? 0),
    stdinBase64: Buffer.from(options.input ?? '').toString('base64'),
    ...{cwd, env, keepChildren, service, stdin, tty},
  };
}
