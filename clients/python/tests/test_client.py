"""`integration/clients/sdks.rs` runs these against a real daemon. FLAKY_URL is that daemon behind `flaky_proxy.py`."""

import asyncio
import filecmp
import os
import random
import time
import tracemalloc
from importlib import metadata

import httpx
import pytest
from sandbox_executor import AsyncSandbox, Client, Output, Sandbox, SandboxError, SandboxWarning
from sandbox_executor._events import EventParser

ECHO_SERVER = "require('net').createServer((s) => s.pipe(s)).listen(7000, () => console.log('up'))"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox.create(labels={"client": "python"}) as sandbox:
        yield sandbox


@pytest.fixture
def flaky(sandbox):
    with Client(os.environ["FLAKY_URL"]) as client:
        yield Sandbox.connect(sandbox.id, client=client)


def faults():
    return httpx.get(os.environ["FLAKY_URL"] + "/faults", trust_env=False).json()


def test_the_daemons_warnings_are_shown(sandbox):
    with pytest.warns(SandboxWarning, match="the timeout in force is 900 s"):
        sandbox.exec(["true"], timeout=3600)


def test_the_extras_are_tested_with_the_lowest_versions_that_they_declare():
    extras = [line.split(";")[0].split(">=") for line in metadata.requires("sandbox-executor") if "extra ==" in line]
    assert len(extras) == 3
    assert [metadata.version(name) for name, _ in extras] == [lowest.strip() for _, lowest in extras]


def test_a_failed_command_is_a_result_and_a_refusal_is_an_error(sandbox):
    result = sandbox.exec("cat; pwd; echo $A >&2; exit 3", input="a\u2028b\r\n", cwd="/tmp", env={"A": "é"})
    assert (result.ok, result.exit_code, result.code) == (False, 3, "EXIT_STATUS")
    assert (result.stdout, result.stderr) == ("a\u2028b\r\n/tmp\n", "é\n")
    assert sandbox.exec(["sleep", "60"], timeout=0.1).code == "TIMEOUT"
    with pytest.raises(SandboxError) as refusal:
        sandbox.install("left-pad")
    assert (refusal.value.status, refusal.value.code) == (409, "NO_EGRESS")
    with pytest.raises(TypeError, match="workspaceKey"):
        Sandbox.create(workspaceKey="a")


def test_long_output_keeps_its_end(sandbox):
    result = sandbox.exec("head -c 20000000 /dev/zero | tr '\\0' a; echo end")
    assert result.truncated and result.output.endswith("aend\n") and len(result.output) <= 16 << 20


def test_paths_mean_what_they_mean_to_a_command(sandbox):
    files = sandbox.files
    files.write("/tmp/a b&c/run.sh", "#!/bin/sh\necho ran\n", mode=0o755)
    assert sandbox.exec(["/tmp/a b&c/run.sh"]).output == "ran\n"
    files.make_dir("made")
    files.move("/tmp/a b&c/run.sh", "made/run.sh")
    assert [entry["name"] for entry in files.list("made")] == ["run.sh"]
    assert files.read("/workspace/made/run.sh").endswith("ran\n") and files.exists("made")
    files.remove("made")
    assert not files.exists("made")


def test_large_files_are_never_held_in_memory(sandbox, tmp_path):
    (tmp_path / "sent").write_bytes(random.Random(1).randbytes(64 << 20))
    tracemalloc.start()
    sandbox.files.upload(tmp_path / "sent", "large")
    sandbox.files.download("large", tmp_path / "received")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    sandbox.files.remove("large")
    assert peak < 16 << 20 and filecmp.cmp(tmp_path / "sent", tmp_path / "received", shallow=False)
    with pytest.raises(SandboxError, match="path not found"):
        sandbox.files.download("large", tmp_path / "received")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["received", "sent"]


def test_output_and_downloads_resume_after_broken_connections(flaky, tmp_path):
    expected = "".join(f"{number}\n" for number in range(1, 300_001))
    before = faults()["cuts"]
    assert flaky.exec("seq 300000 | tee numbers").stdout == expected
    between = faults()["cuts"]
    flaky.files.download("numbers", tmp_path / "numbers")
    assert (tmp_path / "numbers").read_text() == expected
    assert before < between < faults()["cuts"]


def test_a_command_whose_reply_is_lost_runs_once(flaky):
    before = faults()["lost"]
    assert flaky.exec("echo lose-reply >>runs; sleep 0.5; cat runs").output == "lose-reply\n"
    assert faults()["lost"] == before + 1


def test_a_retry_waits_as_long_as_it_is_told(flaky):
    started = time.monotonic()
    flaky.files.write("busy-python", "x")
    assert time.monotonic() - started >= 1 and flaky.files.read("busy-python") == "x"


def test_terminals_input_signals_and_ports(sandbox):
    shell = sandbox.start(["sh"], tty=True)
    shell.resize(100, 30)
    shell.write("stty size; exit\n")
    assert "30 100" in shell.wait().output and shell.state()["state"] == "exited"

    with pytest.raises(SandboxError) as refusal:
        sandbox.connect_to_port(7000)
    assert refusal.value.code == "PORT_CLOSED"
    server = sandbox.start(["node", "-e", ECHO_SERVER], service=True)
    assert next(server.events()) == Output("stdout", "up\n")
    with sandbox.connect_to_port(7000) as connection:
        connection.send(b"x" * 300_000)
        connection.finish_sending()
        assert b"".join(iter(connection.receive, b"")) == b"x" * 300_000
    server.signal("SIGTERM")
    assert server.wait().exit_code == 143


def test_forks_archives_and_keys_carry_files(sandbox, tmp_path):
    sandbox.files.write("note", "kept")
    sandbox.export_archive(tmp_path / "work.tgz")
    with sandbox.fork() as fork:
        assert fork.files.read("note") == "kept"
    with Sandbox.create(workspace_key="python") as first:
        assert first.import_archive(tmp_path / "work.tgz")["files"] > 0
    with Sandbox.create(workspace_key="python") as second:
        assert second.files.read("note") == "kept"
    with Client() as client:
        client.download_workspace("python", tmp_path / "save.tgz")
        client.delete_workspace("python")
        assert client.workspaces() == [] and (tmp_path / "save.tgz").stat().st_size > 0


def test_the_daemon_describes_itself_and_its_runs(sandbox):
    with Client() as client:
        client.wait_until_ready()
        assert [found["workflowExecutionId"] for found in client.sandboxes(labels="client=python")] == [sandbox.id]
        assert len(client.hosts()) == 1 and "# TYPE" in client.metrics()
        [run] = client.runs(labels=["client=python"], outcome="running")["runs"]
        assert client.run_events(sandbox.id, created_at=run["createdAt"])["events"][0]["type"] == "created"
    assert sandbox.status()["exists"] and sandbox.stats()["pidsLimit"] > 0 and sandbox.egress_log() == []
    assert "endsAt" in sandbox.set_time_limit(600)
    assert "pausedAt" in sandbox.pause(keep_processes=False) and "pausedAt" not in sandbox.resume()
    with Client(token=sandbox.create_token()) as own:
        assert Sandbox.connect(sandbox.id, client=own).exec("true").ok
    with pytest.raises(SandboxError) as refusal:
        sandbox.put_secret("KEY", "value")
    assert refusal.value.status == 404


async def test_cancelling_a_task_ends_its_command_and_leaving_the_block_ends_the_sandbox():
    started = asyncio.Event()
    with pytest.raises(KeyError):
        async with await AsyncSandbox.create() as sandbox:
            task = asyncio.create_task(sandbox.exec("echo a; sleep 60", on_output=lambda _: started.set()))
            await started.wait()
            task.cancel()
            await asyncio.wait([task])
            assert [command["code"] for command in await sandbox.commands()] == ["CANCELLED"]
            raise KeyError
    with pytest.raises(SandboxError, match="sandbox not found"):
        await AsyncSandbox.connect(sandbox.id)


def test_events_are_the_same_wherever_the_pieces_end():
    stream = ': quiet\n\nid: 1\nevent: stdout\ndata: {"text":"é\u2028: "}\n\nid: 2\nevent: stdout\ndata: {"te'.encode()
    for size in range(1, len(stream)):
        parser = EventParser(None)
        events = [event for at in range(0, len(stream), size) for event in parser.feed(stream[at : at + size])]
        assert (events, parser.last_id) == ([Output("stdout", "é\u2028: ")], "1")
