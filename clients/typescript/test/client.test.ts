// `integration/clients/sdks.rs` runs these against a real daemon. FLAKY_URL is that daemon behind `flaky_proxy.py`.
import assert from 'node:assert/strict';
import {randomBytes} from 'node:crypto';
import {once} from 'node:events';
import {mkdtemp, readdir, readFile, rm, stat, truncate, writeFile} from 'node:fs/promises';
import {tmpdir} from 'node:os';
import {buffer} from 'node:stream/consumers';
import {after, test} from 'node:test';
import {Client, Sandbox} from 'sandbox-executor';

const ECHO_SERVER = "require('net').createServer((s) => s.pipe(s)).listen(7000, () => console.log('up'))";
const folder = await mkdtemp(`${tmpdir()}/client-`);
const client = new Client();
const sandbox = await Sandbox.create({labels: {client: 'typescript'}});
const flaky = await Sandbox.connect(sandbox.id, {client: new Client({url: process.env.FLAKY_URL})});
const faults = async () => (await fetch(`${process.env.FLAKY_URL}/faults`)).json();
after(() => Promise.all([sandbox.close(), rm(folder, {recursive: true})]));

test('a failed command is a result, and a refusal is an error', async () => {
  const result = await sandbox.exec('cat; pwd; echo $A >&2; exit 3', {input: 'a\u2028b\r\n', cwd: '/tmp', env: {A: 'é'}});
  assert.deepEqual([result.ok, result.exitCode, result.code], [false, 3, 'EXIT_STATUS']);
  assert.deepEqual([result.stdout, result.stderr], ['a\u2028b\r\n/tmp\n', 'é\n']);
  assert.equal((await sandbox.exec(['sleep', '60'], {timeoutSeconds: 0.1})).code, 'TIMEOUT');
  await assert.rejects(sandbox.install(['left-pad']), {name: 'SandboxError', status: 409, code: 'NO_EGRESS'});
});

test("the daemon's warnings and hints are passed on", async () => {
  const warned = once(process, 'warning');
  await sandbox.exec(['true'], {timeoutSeconds: 3600});
  assert.match(String((await warned)[0]), /^SandboxWarning: the timeout in force is 900 s/);
  assert.match((await sandbox.exec('exit 1; pip install a')).hint ?? '', /SANDBOX_EGRESS_ALLOW/);
});

test('long output keeps its end', async () => {
  const {truncated, output} = await sandbox.exec("head -c 20000000 /dev/zero | tr '\\0' a; echo end");
  assert.ok(truncated && output.endsWith('aend\n') && output.length <= 16 << 20);
});

test('paths mean what they mean to a command', async () => {
  const {files} = sandbox;
  await files.write('/tmp/a b&c/run.sh', '#!/bin/sh\necho ran\n', {mode: 0o755});
  assert.equal((await sandbox.exec(['/tmp/a b&c/run.sh'])).output, 'ran\n');
  await files.makeDir('made');
  await files.move('/tmp/a b&c/run.sh', 'made/run.sh');
  assert.equal((await files.list('made'))[0].name, 'run.sh');
  assert.ok((await files.read('/workspace/made/run.sh')).endsWith('ran\n') && (await files.exists('made')));
  await files.remove('made');
  assert.equal(await files.exists('made'), false);
});

test('large files are never held in memory', async () => {
  await writeFile(`${folder}/sent`, randomBytes(1000));
  await truncate(`${folder}/sent`, 400 << 20);
  const before = process.resourceUsage().maxRSS;
  await sandbox.files.upload(`${folder}/sent`, 'large');
  await sandbox.files.download('large', `${folder}/received`);
  const grownMiB = (process.resourceUsage().maxRSS - before) / 1024;
  assert.ok(grownMiB < 200, `${grownMiB} MiB`);
  await assert.rejects(sandbox.files.readBytes('large'), {code: 'FILE_TOO_LARGE'});
  await sandbox.files.remove('large');
  await assert.rejects(sandbox.files.download('large', `${folder}/received`), /path not found/);
  await assert.rejects(sandbox.files.upload(`${folder}/missing`, 'large'), {code: 'ENOENT'});
  assert.deepEqual(await readdir(folder), ['received', 'sent']);
  assert.equal((await stat(`${folder}/received`)).size, 400 << 20);
});

test('output and downloads resume after broken connections', async () => {
  const expected = Array.from({length: 300_000}, (_, index) => `${index + 1}\n`).join('');
  const before = await faults();
  assert.ok((await flaky.exec('seq 300000 | tee numbers')).stdout === expected);
  const between = await faults();
  await flaky.files.download('numbers', `${folder}/numbers`);
  assert.ok((await readFile(`${folder}/numbers`, 'utf8')) === expected);
  assert.ok(before.cuts < between.cuts && between.cuts < (await faults()).cuts);
});

test('a command whose reply is lost runs once', async () => {
  assert.equal((await flaky.exec('echo lose-reply >>runs; sleep 0.5; cat runs')).output, 'lose-reply\n');
  assert.equal((await faults()).lost, 1);
});

test('a retry waits as long as it is told', async () => {
  const started = performance.now();
  await flaky.files.write('busy-typescript', 'x');
  assert.ok(performance.now() - started >= 1000);
  assert.equal(await flaky.files.read('busy-typescript'), 'x');
});

test('terminals, input, signals and ports', async () => {
  const shell = await sandbox.start(['sh'], {tty: true});
  await shell.resize({cols: 100, rows: 30});
  await shell.write('stty size; exit\n');
  assert.match((await shell.wait()).output, /30 100/);
  assert.equal((await shell.state()).state, 'exited');

  await assert.rejects(sandbox.connectToPort(7000), {code: 'PORT_CLOSED'});
  const server = await sandbox.start(['node', '-e', ECHO_SERVER], {service: true});
  for await (const event of server.events()) if (event.type === 'stdout') break;
  const sent = randomBytes(3_000_000);
  const connection = await sandbox.connectToPort(7000);
  assert.ok(sent.equals(await buffer(connection.end(sent))));
  await server.signal('SIGTERM');
  assert.equal((await server.wait()).exitCode, 143);
});

test('forks, archives and keys carry files', async () => {
  await sandbox.files.write('note', 'kept');
  await sandbox.exportArchive(`${folder}/work.tgz`);
  await using fork = await sandbox.fork();
  assert.equal(await fork.files.read('note'), 'kept');
  const first = await Sandbox.create({workspaceKey: 'typescript'});
  await first.importArchive(`${folder}/work.tgz`);
  await first.close();
  const second = await Sandbox.create({workspaceKey: 'typescript'});
  assert.equal(await second.files.read('note'), 'kept');
  await second.close();
  await client.downloadWorkspace('typescript', `${folder}/save.tgz`);
  await client.deleteWorkspace('typescript');
  assert.deepEqual(await client.workspaces(), []);
});

test('the daemon describes itself and its runs', async () => {
  await client.waitUntilReady();
  assert.equal((await client.sandboxes({labels: ['client=typescript']}))[0].workflowExecutionId, sandbox.id);
  assert.equal((await client.hosts()).length, 1);
  const [{createdAt}] = (await client.runs({labels: ['client=typescript'], outcome: 'running', limit: 1})).runs;
  assert.equal((await client.runEvents(sandbox.id, {createdAt})).events[0].type, 'created');
  assert.match(await client.metrics(), /# TYPE/);
  assert.ok((await sandbox.status()).exists && (await sandbox.stats()).pidsLimit > 0);
  assert.deepEqual(await sandbox.egressLog(), []);
  assert.ok((await sandbox.setTimeLimit(600)).endsAt);
  assert.ok((await sandbox.pause({keepProcesses: false})).pausedAt && !(await sandbox.resume()).pausedAt);
  const own = await Sandbox.connect(sandbox.id, {client: new Client({token: await sandbox.createToken()})});
  assert.ok((await own.exec('true')).ok);
  await assert.rejects(sandbox.putSecret('KEY', 'value'), {status: 404});
});

test('an abort ends the command, and leaving the block ends the sandbox', async () => {
  let id = '';
  {
    await using other = await Sandbox.create();
    id = other.id;
    const controller = new AbortController();
    const running = other.exec('echo a; sleep 60', {signal: controller.signal, onOutput: () => controller.abort()});
    await assert.rejects(running, {name: 'AbortError'});
    assert.equal((await other.commands())[0].code, 'CANCELLED');
  }
  await assert.rejects(Sandbox.connect(id), /sandbox not found/);
});
