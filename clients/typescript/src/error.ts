import type {Wire} from './types.js';

/** The daemon refused a request, or did not answer. A command that fails is a `Result` instead. */
export class SandboxError extends Error {
  override readonly name = 'SandboxError';
  /** The HTTP status, if there was an answer. */
  readonly status?: number;
  /** A stable name for the cause, such as `DISK_LIMIT`, if the daemon gave one. */
  readonly code?: string;
  /** What to do about it. */
  readonly hint?: string;
  /** What a failed `setup` or checkout wrote. */
  readonly output?: string;

  constructor(body: Wire['Error'], options: {status?: number; cause?: unknown} = {}) {
    super(body.error, options);
    this.status = options.status;
    this.code = body.code ?? undefined;
    this.hint = body.hint ?? undefined;
    this.output = body.output ?? undefined;
  }
}

export function errorOfReply(status: number, text: string): SandboxError {
  try {
    const body: Wire['Error'] = JSON.parse(text);
    if (typeof body.error === 'string') return new SandboxError(body, {status});
  } catch {
    // Another server has answered, such as a proxy.
  }
  return new SandboxError({error: `the server answered ${status}, and not as sandbox-executor does`}, {status});
}

/** Shows that the daemon has done a request otherwise than it was asked to, such as with a shorter timeout. */
export function showWarning(warning: string | undefined): void {
  if (warning) process.emitWarning(warning, 'SandboxWarning');
}
