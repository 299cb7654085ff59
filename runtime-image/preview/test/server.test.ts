import assert from 'node:assert/strict';
import {test} from 'node:test';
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
