/** These are the values of the daemon's metric label. */
export type Reason = 'busy' | 'crashed' | 'memory' | 'unsupported';

/** Thrown for a command that the tool is to run by itself. The caller gets the message as a warning. */
export class StepAside extends Error {
  constructor(
    readonly reason: Reason,
    message: string,
  ) {
    super(message);
  }
}
