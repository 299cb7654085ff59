import {apiToken, daemonUrl} from './settings.js';
import {download} from './transfers.js';
import {SANDBOXES, segment, Transport} from './transport.js';
import type {Abortable, Wire} from './types.js';

const RUNS = '/api/v1/runs';
const WORKSPACES = '/api/v1/workspaces';

export interface ClientOptions {
  /** By default `SANDBOX_URL`, or else `http://127.0.0.1:8080`. */
  url?: string;
  /** By default from `SANDBOX_API_TOKEN`, `SANDBOX_API_TOKEN_FILE` or `SANDBOX_RUN_TOKEN`. */
  token?: string;
  /** By default 6. */
  retries?: number;
}

export interface RunFilter extends Abortable {
  /** Each is `key=value` or `key`, and a run must match all. */
  labels?: readonly string[];
  workspaceKey?: string;
  outcome?: Wire['RunOutcome'];
  /** A time in UTC, or an age such as `2h`. */
  since?: string;
  /** The same, or the `next` of the page before. */
  before?: string;
  /** By default 50. */
  limit?: number;
}

/** A daemon or a gateway, and what belongs to no one sandbox. */
export class Client {
  /** @internal */
  readonly transport: Transport;

  constructor({url, token, retries = 6}: ClientOptions = {}) {
    this.transport = new Transport(daemonUrl(url), apiToken(token), retries);
  }

  /** Lists those that match all `labels`, each of which is `key=value` or `key`. */
  sandboxes({labels, signal}: {labels?: readonly string[]} & Abortable = {}): Promise<Wire['Sandbox'][]> {
    return this.transport.json('GET', SANDBOXES, {query: {label: labels}, signal});
  }

  /** Gives a page of live and ended runs, newest first. */
  runs({labels, limit, signal, ...filters}: RunFilter = {}): Promise<Wire['RunPage']> {
    return this.transport.json('GET', RUNS, {query: {...filters, label: labels, limit: limit?.toString()}, signal});
  }

  /** Gives a run's record, and up to 1,000 of its events whose numbers are above `after`. */
  runEvents(
    id: string,
    {after, createdAt, signal}: {after?: number; createdAt?: string} & Abortable = {},
  ): Promise<Wire['Timeline']> {
    const query = {after: after?.toString(), createdAt};
    return this.transport.json('GET', `${RUNS}/${segment(id)}/events`, {query, signal});
  }

  workspaces({signal}: Abortable = {}): Promise<Wire['StoredWorkspace'][]> {
    return this.transport.json('GET', WORKSPACES, {signal});
  }

  downloadWorkspace(key: string, target: string, {signal}: Abortable = {}): Promise<void> {
    return download(this.transport, `${WORKSPACES}/${segment(key)}`, target, {signal});
  }

  async deleteWorkspace(key: string, {signal}: Abortable = {}): Promise<void> {
    await this.transport.json('DELETE', `${WORKSPACES}/${segment(key)}`, {signal});
  }

  hosts({signal}: Abortable = {}): Promise<Wire['HostInfo'][]> {
    return this.transport.json('GET', '/api/v1/hosts', {signal});
  }

  metrics({signal}: Abortable = {}): Promise<string> {
    return this.transport.send('GET', '/metrics', {signal}, (response) => response.text());
  }

  /** Fails if the daemon can't run sandboxes after the usual retries. */
  async waitUntilReady({signal}: Abortable = {}): Promise<void> {
    await this.transport.json('GET', '/ready', {signal});
  }
}
