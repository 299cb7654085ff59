import {randomUUID} from 'node:crypto';
import type {Duplex} from 'node:stream';
import {Client} from './client.js';
import {Command, start, type Listeners, type Result} from './command.js';
import {SandboxError} from './error.js';
import {Files} from './files.js';
import {execRequest, type CommandLine, type CommandOptions, type CreateOptions, type StartOptions} from './options.js';
import {openPort} from './port.js';
import {download, upload} from './transfers.js';
import {SANDBOXES, segment, type Transport} from './transport.js';
import type {Abortable, Wire} from './types.js';

interface WithClient {
  /** By default, one that finds the daemon by `SANDBOX_URL` and `SANDBOX_API_TOKEN`. */
  client?: Client;
}

interface ArchiveOptions extends Abortable {
  /** Keeps `.git`, links, times and modes. */
  exact?: boolean;
  exclude?: readonly string[];
}

/** One run: a container and its workspace. With `await using`, leaving the block ends it. */
export class Sandbox implements AsyncDisposable {
  readonly files: Files;
  readonly #client: Client;
  readonly #transport: Transport;
  readonly #path: string;

  private constructor(
    client: Client,
    readonly id: string,
  ) {
    this.#client = client;
    this.#transport = client.transport;
    this.#path = `${SANDBOXES}/${segment(id)}`;
    this.files = new Files(this.#transport, this.#path);
  }

  static async create({client, id, signal, ...fields}: CreateOptions & WithClient = {}): Promise<Sandbox> {
    const sandbox = new Sandbox(client ?? new Client(), id ?? randomUUID());
    const json: Wire['CreateRequest'] = {...fields, workflowExecutionId: sandbox.id};
    try {
      await sandbox.#transport.json('POST', SANDBOXES, {json, signal});
    } catch (error) {
      // An id of the caller's own may name a sandbox that was there before, with work in it.
      if (!wasRefused(error) && id === undefined) await sandbox.close().catch(() => {});
      throw error;
    }
    return sandbox;
  }

  /** Finds a sandbox that is running. */
  static async connect(id: string, {client, signal}: WithClient & Abortable = {}): Promise<Sandbox> {
    const sandbox = new Sandbox(client ?? new Client(), id);
    await sandbox.info({signal});
    return sandbox;
  }

  /** Creates a sandbox that starts with a copy of this one's files. */
  fork(options: CreateOptions = {}): Promise<Sandbox> {
    return Sandbox.create({...options, from: this.id, client: this.#client});
  }

  /** Runs a list of arguments, or a string through `sh -c`. An error or an abort cancels the command. */
  async exec(line: CommandLine, options: CommandOptions & Listeners = {}): Promise<Result> {
    const command = await this.start(line, options);
    try {
      return await command.wait(options);
    } catch (error) {
      await command.cancel().catch(() => {});
      throw error;
    }
  }

  /** Starts a command without waiting. */
  async start(line: CommandLine, options: StartOptions = {}): Promise<Command> {
    const request = execRequest(line, options);
    const command = this.command(request.id);
    try {
      await start(this.#transport, this.#path, request, options.signal);
    } catch (error) {
      if (!wasRefused(error)) await command.cancel().catch(() => {});
      throw error;
    }
    return command;
  }

  command(id: string): Command {
    return new Command(this.#transport, this.#path, id);
  }

  commands({signal}: Abortable = {}): Promise<Wire['ExecState'][]> {
    return this.#transport.json('GET', `${this.#path}/execs`, {signal});
  }

  /** Adds npm packages to the project. A failure is an error with npm's `output`. */
  install(packages: string[], {signal}: Abortable = {}): Promise<Wire['Ran']> {
    const json: Wire['PackagesRequest'] = {packages};
    return this.#transport.json('POST', `${this.#path}/packages`, {json, signal, repeatable: false});
  }

  /** Connects to a port on the sandbox's loopback. */
  connectToPort(port: number, {signal}: Abortable = {}): Promise<Duplex> {
    return openPort(this.#transport, `${this.#path}/ports/${segment(String(port))}`, signal);
  }

  /** Saves the workspace, or its folder `path`, as a gzipped tar. */
  exportArchive(target: string, {signal, ...query}: ArchiveOptions & {path?: string} = {}): Promise<void> {
    return download(this.#transport, `${this.#path}/workspace/archive`, target, {query, signal});
  }

  /** Unpacks a tar into the workspace. Unless `replace` is false, what the archive lacks is removed. */
  importArchive(
    source: string,
    {signal, ...query}: ArchiveOptions & {replace?: boolean} = {},
  ): Promise<Wire['Restored']> {
    return upload(this.#transport, source, `${this.#path}/workspace/archive`, {query, signal});
  }

  info({signal}: Abortable = {}): Promise<Wire['Sandbox']> {
    return this.#transport.json('GET', this.#path, {signal});
  }

  /** Freezes its processes, or else removes its container and keeps its files. */
  pause({keepProcesses, signal}: Wire['PauseRequest'] & Abortable = {}): Promise<Wire['Sandbox']> {
    return this.#transport.json('POST', `${this.#path}/pause`, {json: {keepProcesses}, repeatable: false, signal});
  }

  resume({signal}: Abortable = {}): Promise<Wire['Sandbox']> {
    return this.#transport.json('POST', `${this.#path}/resume`, {signal});
  }

  /** Replaces its time limit with one that counts from now. */
  setTimeLimit(timeLimitSeconds: number, {signal}: Abortable = {}): Promise<Wire['Sandbox']> {
    return this.#transport.json('PUT', `${this.#path}/time-limit`, {json: {timeLimitSeconds}, signal});
  }

  status({signal}: Abortable = {}): Promise<Wire['Status']> {
    return this.#transport.json('GET', `${this.#path}/status`, {signal});
  }

  stats({signal}: Abortable = {}): Promise<Wire['Stats']> {
    return this.#transport.json('GET', `${this.#path}/stats`, {signal});
  }

  egressLog({signal}: Abortable = {}): Promise<Wire['EgressDecision'][]> {
    return this.#transport.json('GET', `${this.#path}/egress`, {signal});
  }

  async putSecret(env: string, value: string, {signal}: Abortable = {}): Promise<void> {
    const json: Wire['SecretValueRequest'] = {value};
    await this.#transport.json('PUT', `${this.#path}/secrets/${segment(env)}`, {json, signal});
  }

  /** Makes a token that works for this run alone. */
  async createToken({signal}: Abortable = {}): Promise<string> {
    return (await this.#transport.json<Wire['Token']>('POST', `${this.#path}/tokens`, {signal})).token;
  }

  /** Ends the run, which saves its work if it has a key. It is no error if it has ended already. */
  async close(): Promise<void> {
    try {
      await this.#transport.json('DELETE', this.#path);
    } catch (error) {
      if (!(error instanceof SandboxError && error.status === 404)) throw error;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

function wasRefused(error: unknown): boolean {
  return error instanceof SandboxError && error.status !== undefined;
}
