import assert from 'node:assert/strict';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import {test} from 'node:test';
import {Snapshot} from '../src/files';
import {withEncoderThreads} from '../src/preload/encoder';
import {withFrameCacheSize} from '../src/preload/memory';
import {parseRequest} from '../src/server/wire';

test('a request gives back its words, and nothing before its last byte', () => {
  let seed = 1;
  const below = (limit: number) => (seed = (seed * 48271) % 0x7fffffff) % limit;
  const word = () => Array.from({length: below(5)}, () => ['a', '=', ' ', '\n', '日', '1'][below(6)]).join('');
  for (let round = 0; round < 500; round++) {
    const command = {cwd: word(), argv: Array.from({length: below(4)}, word), env: {A: word(), B: word()}};
    const texts = [command.cwd, command.argv.length, ...command.argv, `A=${command.env.A}`, `B=${command.env.B}`];
    const request = Buffer.from(`....${texts.join('\0')}\0`);
    request.writeUInt32BE(request.length - 4);
    assert.deepEqual(parseRequest(request), command);
    assert.equal(parseRequest(request.subarray(0, below(request.length))), undefined);
  }
  assert.throws(() => parseRequest(Buffer.from([255, 0, 0, 0])), /too long/);
});

test('only a frame cache without a size gets one', () => {
  const settings = (size: unknown) => JSON.stringify({params: {maximum_frame_cache_size_in_bytes: size, other: null}});
  const argv = ['remotion', settings(null), settings(5)];
  assert.deepEqual(withFrameCacheSize(argv, 801), ['remotion', settings(100), settings(5)]);
});

test("Remotion's encoder gets the threads that the sandbox's cores and memory allow", () => {
  const ffmpeg = '/workspace/node_modules/@remotion/compositor-linux-x64-gnu/ffmpeg';
  const encode = ['-i', 'frames', '-c:v', 'libx264'];
  const sized = (argv: string[], cores: number) => withEncoderThreads(argv, () => ({cores, memoryBytes: 2 ** 31}));
  const withThreads = (count: string) => [ffmpeg, '-filter_threads', count, ...encode, '-threads', count, 'out.mp4'];
  assert.deepEqual(sized([ffmpeg, ...encode, 'out.mp4'], 2), withThreads('3'));
  assert.deepEqual(sized([ffmpeg, ...encode, 'out.mp4'], 64), withThreads('8'));
  for (const other of [['/usr/bin/ffmpeg', ...encode, 'out.mp4'], [ffmpeg, '-i', 'a.wav', 'a.aac'], withThreads('20')]) {
    assert.deepEqual(sized(other, 2), other);
  }
});

test('a snapshot notices a change that keeps size and time, and distrusts one during the reading', (context) => {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'snapshot-'));
  context.after(() => fs.rmSync(folder, {recursive: true}));
  const file = path.join(folder, 'file');
  const write = (text: string) => {
    fs.writeFileSync(`${file}.new`, text);
    fs.utimesSync(`${file}.new`, 1, 1);
    fs.renameSync(`${file}.new`, file);
  };
  const whileAbsent = new Snapshot([file, folder], Date.now());
  assert.deepEqual(whileAbsent.changes(), []);
  const beforeWrite = Date.now();
  write('a');
  assert.deepEqual(whileAbsent.changes(), [{file, keptModificationTime: false}]);
  assert.equal(new Snapshot([file], beforeWrite).changes().length, 1);

  const settled = new Snapshot([file], Date.now() + 1000);
  assert.deepEqual(settled.changes(), []);
  write('b');
  assert.deepEqual(settled.changes(), [{file, keptModificationTime: true}]);
});
