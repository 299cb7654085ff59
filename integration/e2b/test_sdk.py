"""E2B's own Python package against the listener. `integration/clients/e2b.rs` runs it with two releases of that."""

import asyncio
import time
import urllib.error
import urllib.request

import pytest

from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    FilesystemEventType,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    SandboxQuery,
    TimeoutException,
)


@pytest.fixture
def sandbox():
    with Sandbox.create(envs={"GREETING": "hello"}) as created:
        yield created


def test_commands_have_a_home_variables_input_signals_and_deadlines(sandbox):
    ran = sandbox.commands.run("echo $GREETING $OWN $USER ~ $PWD; echo é >&2", envs={"OWN": "you"})
    assert (ran.stdout, ran.stderr) == ("hello you user /home/user /home/user\n", "é\n")
    with pytest.raises(CommandExitException) as failure:
        sandbox.commands.run("exit 7")
    assert failure.value.exit_code == 7
    with pytest.raises(TimeoutException):
        sandbox.commands.run("sleep 600", timeout=1)
    with pytest.raises(SandboxException, match="can't enter /absent"):
        sandbox.commands.run("true", cwd="/absent")

    reader = sandbox.commands.run("read line; echo $$ $line", background=True, stdin=True, timeout=0)
    assert ["-l", "-c", "read line; echo $$ $line"] in [process.args for process in sandbox.commands.list()]
    reader.disconnect()
    again = sandbox.commands.connect(reader.pid)
    sandbox.commands.send_stdin(reader.pid, "typed\n")
    assert again.wait().stdout == f"{reader.pid} typed\n"

    sleeper = sandbox.commands.run("sleep 600", background=True)
    assert sleeper.kill() and not sandbox.commands.kill(sleeper.pid)


def test_a_slow_reader_gets_more_output_than_the_daemon_keeps(sandbox):
    ran = sandbox.commands.run("head -c 48M /dev/zero | tr '\\0' a", on_stdout=lambda _: time.sleep(0.001), timeout=600)
    assert len(ran.stdout) == 48 << 20


def test_a_terminal_is_resized(sandbox):
    terminal = sandbox.pty.create(PtySize(rows=24, cols=80))
    sandbox.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    shown = []
    terminal.wait(on_pty=shown.append)
    assert b"30 100" in b"".join(shown)


def test_files_are_written_listed_moved_and_watched(sandbox):
    large = bytes(range(256)) * 40_000
    sandbox.files.write_files([{"path": "a/b/é 1.txt", "data": "text"}, {"path": "~/a/large", "data": large}])
    sandbox.files.write("a/zipped", "unpacked", gzip=True, metadata={"by": "me"})
    assert sandbox.files.read("a/large", format="bytes") == large
    assert [entry.name for entry in sandbox.files.list("a", depth=2)] == ["b", "é 1.txt", "large", "zipped"]
    assert not sandbox.files.make_dir("a")

    watch = sandbox.files.watch_dir("a", recursive=True)
    moved = sandbox.files.rename("a/zipped", "a/b/moved")
    assert (moved.path, moved.metadata, moved.permissions) == ("/home/user/a/b/moved", {"by": "me"}, "-rw-r--r--")
    events = [(event.type, event.name) for event in watch.get_new_events()]
    assert events == [(FilesystemEventType.RENAME, "zipped"), (FilesystemEventType.CREATE, "b/moved")]
    watch.stop()
    assert sandbox.files.read("a/b/moved") == "unpacked"
    sandbox.files.remove("a")
    with pytest.raises(NotFoundException):
        sandbox.files.read("a/large")


def test_a_streamed_watch_ends_with_its_stream():
    async def watch_many_times():
        async with await AsyncSandbox.create() as sandbox:
            # A sandbox has room for 16 at once.
            for number in range(20):
                events = asyncio.Queue()
                watch = await sandbox.files.watch_dir(".", events.put_nowait)
                await sandbox.files.write(str(number), "")
                assert (await asyncio.wait_for(events.get(), 60)).name == str(number)
                await watch.stop()

    asyncio.run(watch_many_times())


def test_a_signed_url_opens_one_path_for_one_operation_until_it_expires(sandbox):
    def fetch(url, data=None):
        try:
            return urllib.request.urlopen(url, data).read()
        except urllib.error.HTTPError as error:
            return error.code

    fetch(sandbox.upload_url("shared"), b"sent")
    url = sandbox.download_url("shared", use_signature_expiration=600)
    assert fetch(url) == b"sent"
    expired = sandbox.download_url("shared", use_signature_expiration=-5)
    assert [fetch(url.replace("shared", "other")), fetch(url, b"changed"), fetch(expired)] == [401, 401, 401]


def test_sandboxes_are_found_by_metadata_in_pages():
    metadata = {"owner": "a b&c=é"}
    with Sandbox.create(metadata=metadata) as first, Sandbox.create(metadata=metadata) as second:
        pages = Sandbox.list(SandboxQuery(metadata=metadata), limit=1)
        found = [info.sandbox_id for _ in range(2) for info in pages.next_items()]
        assert found == [second.sandbox_id, first.sandbox_id] and not pages.has_next
        assert first.get_info().metadata == metadata and first.get_metrics()[0].mem_total > 0
    assert not first.is_running() and not Sandbox.kill(first.sandbox_id)


def test_a_sandbox_is_paused_at_its_timeout_and_resumed_by_the_next_call():
    with Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as sandbox:
        sandbox.files.write("note", "kept")
        sandbox.set_timeout(0)
        deadline = time.monotonic() + 60
        while sandbox.is_running() and time.monotonic() < deadline:
            time.sleep(0.1)
        assert sandbox.get_info().state == "paused"
        assert sandbox.commands.run("cat note").stdout == "kept"


def test_a_fork_has_the_files_and_the_variables(sandbox):
    if not hasattr(sandbox, "fork"):
        pytest.xfail("this release of the package has no forks")
    sandbox.files.write("note", "kept")
    [fork] = sandbox.fork()
    with fork:
        assert fork.commands.run("echo $GREETING $(cat note)").stdout == "hello kept\n"


def test_what_is_not_supported_is_refused_with_an_alternative(sandbox):
    with pytest.raises(SandboxException, match="no root"):
        sandbox.commands.run("true", user="root")
    with pytest.raises(SandboxException, match="fork the sandbox"):
        sandbox.create_snapshot()
    with pytest.raises(SandboxException, match="SANDBOX_E2B_TEMPLATES"):
        Sandbox.create("unknown")
    with pytest.raises(SandboxException, match="SANDBOX_EGRESS_ALLOW"):
        Sandbox.create(network={"deny_out": ["0.0.0.0/0"], "allow_out": ["a.test"]})
    with pytest.raises(AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
