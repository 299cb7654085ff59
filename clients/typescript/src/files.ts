import {SandboxError} from './error.js';
import {download, upload} from './transfers.js';
import type {RequestOptions, Transport} from './transport.js';
import type {Abortable, Wire} from './types.js';

interface WriteOptions extends Abortable {
  /** Permission bits, such as `0o755`. */
  mode?: number;
}

interface ListOptions extends Abortable {
  recursive?: boolean;
  /** Patterns as in `.gitignore`. */
  exclude?: readonly string[];
}

/** A path means what it means to a command: `/tmp/x` is the container's, and `a/b` starts at the run's workdir. */
export class Files {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(transport: Transport, sandboxPath: string) {
    this.#transport = transport;
    this.#path = `${sandboxPath}/files`;
  }

  /** Reads a file in UTF-8. */
  async read(path: string, options: Abortable = {}): Promise<string> {
    return new TextDecoder('utf-8', {fatal: true, ignoreBOM: true}).decode(await this.readBytes(path, options));
  }

  /** A file with more than `maxBytes`, by default 256 MiB, is an error with the code `FILE_TOO_LARGE`. */
  async readBytes(path: string, options: {maxBytes?: number} & Abortable = {}): Promise<Uint8Array> {
    const {maxBytes = 256 << 20} = options;
    const read = async (response: Response) => {
      const size = Number(response.headers.get('content-length'));
      if (size <= maxBytes) return response.arrayBuffer();
      await response.body?.cancel();
      const error = `${path} has ${size} bytes, and at most ${maxBytes} are read into memory: use \`download\``;
      throw new SandboxError({error, code: 'FILE_TOO_LARGE'});
    };
    return new Uint8Array(await this.#transport.send('GET', `${this.#path}/raw`, about(path, options), read));
  }

  /** Writes all or nothing, and makes the folders above. */
  async write(path: string, content: string | Uint8Array, options: WriteOptions = {}): Promise<void> {
    await this.#transport.json('PUT', `${this.#path}/raw`, {...about(path, options), content: () => content});
  }

  /** Like `write`, from a local file of any size. */
  async upload(source: string, path: string, options: WriteOptions = {}): Promise<void> {
    await upload(this.#transport, source, `${this.#path}/raw`, about(path, options));
  }

  /** Saves a file of any size locally, all or nothing. */
  download(path: string, target: string, options: Abortable = {}): Promise<void> {
    return download(this.#transport, `${this.#path}/raw`, target, about(path, options));
  }

  list(path = '.', options: ListOptions = {}): Promise<Wire['Listed'][]> {
    return this.#transport.json('GET', this.#path, about(path, options));
  }

  stat(path: string, options: Abortable = {}): Promise<Wire['Listed']> {
    return this.#transport.json('GET', `${this.#path}/stat`, about(path, options));
  }

  async exists(path: string, options: Abortable = {}): Promise<boolean> {
    try {
      await this.stat(path, options);
      return true;
    } catch (error) {
      if (error instanceof SandboxError && error.message === 'path not found') return false;
      throw error;
    }
  }

  async makeDir(path: string, {signal}: Abortable = {}): Promise<void> {
    const json: Wire['MkdirRequest'] = {path, scope: 'container'};
    await this.#transport.json('POST', `${this.#path}/mkdir`, {json, signal});
  }

  async move(from: string, to: string, {signal}: Abortable = {}): Promise<void> {
    const json: Wire['MoveRequest'] = {from, to, scope: 'container'};
    await this.#transport.json('POST', `${this.#path}/move`, {json, signal, repeatable: false});
  }

  /** Removes a file or a whole folder. It is no error if there is none. */
  async remove(path: string, options: Abortable = {}): Promise<void> {
    await this.#transport.json('DELETE', this.#path, about(path, options));
  }
}

function about(path: string, {signal, mode, recursive, exclude}: WriteOptions & ListOptions): RequestOptions {
  return {signal, query: {path, scope: 'container', mode: mode?.toString(8), recursive, exclude}};
}
