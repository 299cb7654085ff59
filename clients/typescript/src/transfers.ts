import {randomUUID} from 'node:crypto';
import {createReadStream} from 'node:fs';
import {access, constants, open, rename, rm, type FileHandle} from 'node:fs/promises';
import {dirname, join} from 'node:path';
import {setTimeout as sleep} from 'node:timers/promises';
import {backoff, type RequestOptions, type Transport} from './transport.js';

/** Sends a local file a piece at a time. */
export async function upload<Reply>(
  transport: Transport,
  source: string,
  path: string,
  options: RequestOptions,
): Promise<Reply> {
  // Within the request, a missing file would look like a broken connection.
  await access(source, constants.R_OK);
  const content = () => createReadStream(source, {highWaterMark: 1 << 20});
  return transport.json('PUT', path, {...options, content});
}

/** Replaces `target` only once all of the content has arrived. */
export async function download(
  transport: Transport,
  path: string,
  target: string,
  options: RequestOptions,
): Promise<void> {
  const part = join(dirname(target), `.part-${randomUUID()}`);
  const file = await open(part, 'ax');
  try {
    await downloadWithResumes(transport, path, file, options);
    await rename(part, target);
  } finally {
    await file.close();
    await rm(part, {force: true});
  }
}

async function downloadWithResumes(
  transport: Transport,
  path: string,
  file: FileHandle,
  options: RequestOptions,
): Promise<void> {
  let headers: Record<string, string> = {};
  for (let attempt = 0; ; attempt++) {
    const response = await transport.send('GET', path, {...options, headers}, (response) => response);
    // The daemon sends the whole file again if it has changed.
    if (response.status !== 206) await file.truncate();
    try {
      for await (const piece of response.body ?? []) await file.appendFile(piece);
      return;
    } catch (cause) {
      // `fetch` reports a broken connection as a TypeError. An abort or a full disk is another kind.
      if (!(cause instanceof TypeError)) throw cause;
      if (attempt >= transport.retries) throw transport.noAnswer(cause);
    }
    const version = response.headers.get('etag');
    if (version) headers = {range: `bytes=${(await file.stat()).size}-`, 'if-range': version};
    await sleep(backoff(attempt), undefined, {signal: options.signal});
  }
}
