import assert from 'node:assert/strict';
import {test} from 'node:test';
import {hasOnlyKnownFlags, isConstantConfig} from '../src/server/eligibility';
import {parseRequest} from '../src/server/wire';

const IMPORT = "import {Config} from '@remotion/cli/config';\n";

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

test('a configuration is constant only if it sets literal values', () => {
  assert.ok(isConstantConfig(''));
  assert.ok(isConstantConfig(`\uFEFF/**\n * A note.\n */\n${IMPORT}// Another.\r\nConfig.setVideoImageFormat("jpeg");\r\n`));
  for (const line of [
    'Config.overrideWebpackConfig((config) => config);',
    'Config.setScale(Number(process.env.SCALE));',
    "import './more';",
    "Config.setLogLevel('verbose');",
  ]) {
    assert.ok(!isConstantConfig(IMPORT + line), line);
  }
});

test('an unknown flag is noticed in each spelling, and a negative frame is none', () => {
  assert.ok(hasOnlyKnownFlags(['still', '--frame', '-1', '--props={"a":\n"--b=c"}']));
  for (const flag of ['--config=a.ts', '--log', '--no-overwrite', '-h']) {
    assert.ok(!hasOnlyKnownFlags(['still', flag]), flag);
  }
});
