// E2B's own JavaScript package against the listener. The argument is the name under which a release of it is installed.
import assert from "node:assert/strict";

const { Sandbox, CommandExitError } = await import(process.argv[1]);
const sandbox = await Sandbox.create({ envs: { GREETING: "hello" }, metadata: { client: "node" } });

assert.equal((await sandbox.commands.run("echo $GREETING $PWD")).stdout, "hello /home/user\n");
await assert.rejects(sandbox.commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);
await assert.rejects(sandbox.commands.run("true", { user: "root" }), /no root/);
const reader = await sandbox.commands.run("head -n 1", { background: true, stdin: true });
await sandbox.commands.sendStdin(reader.pid, "typed\n");
assert.equal((await reader.wait()).stdout, "typed\n");

const { promise: firstEvent, resolve } = Promise.withResolvers();
const watch = await sandbox.files.watchDir(".", resolve);
await sandbox.files.write([{ path: "é 1.txt", data: "one" }, { path: "a/b", data: new Blob(["two"]) }]);
assert.equal((await firstEvent).name, "é 1.txt");
await watch.stop();
assert.equal(await sandbox.files.read("a/b"), "two");
assert.equal((await sandbox.files.getInfo("é 1.txt")).size, 3);
assert.equal(await (await fetch(await sandbox.downloadUrl("a/b"))).text(), "two");

const [listed] = await Sandbox.list({ query: { metadata: { client: "node" } } }).nextItems();
assert.equal(listed.sandboxId, sandbox.sandboxId);
const sleeper = await sandbox.commands.run("sleep 600", { background: true });
const failure = assert.rejects(sleeper.wait(), /killed/);
await sandbox.kill();
await failure;
assert.equal(await sandbox.isRunning(), false);
