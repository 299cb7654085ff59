"""What the Inspect provider makes of configurations, and of a sandbox's failures."""

import anyio
import pytest
from inspect_ai.util import SandboxEnvironmentSpec, SandboxUnavailableError, SandboxUserUnsupportedError
from sandbox_executor import Client, SandboxError
from sandbox_executor.inspect import Config, Environment

COMPOSE = """
services:
  default:
    image: ${SAMPLE_METADATA_IMAGE:-sandbox-executor-small:local}
    command: tail -f /dev/null
    init: true
    working_dir: /challenge
    environment:
      - GREETING=$$5 for ${SAMPLE_METADATA_NAME}
    mem_limit: 0.5gb
    deploy: {resources: {limits: {cpus: "0.5"}}}
    network_mode: none
"""


@pytest.fixture
async def start():
    started = []

    async def start(config=None, **metadata):
        started.append(await Environment.sample_init("sums", config, metadata))
        return started[-1]["default"]

    yield start
    for environments in started:
        await Environment.sample_cleanup("sums", None, environments, False)


async def test_a_compose_service_becomes_a_labelled_sandbox(start, tmp_path):
    file = tmp_path / "compose.yaml"
    file.write_text(COMPOSE)
    environment = await start(str(file), name="you", __sample_id__=7)
    assert (
        await environment.exec(["sh", "-c", "touch new && echo $PWD $GREETING"])
    ).stdout == "/challenge $5 for you\n"
    stats = await environment.sandbox.stats()
    assert (stats["memoryLimitBytes"], stats["cpuLimit"]) == (512 << 20, 0.5)
    [found] = Client().sandboxes(labels=["inspect.task=sums", "inspect.sample=7"])
    assert (await environment.connection()).command == f"sandbox-executor shell {found['workflowExecutionId']}"

    file.write_text(COMPOSE.replace("tail -f /dev/null", "nginx") + "    privileged: true\n")
    with pytest.raises(ValueError, match="does not support command, privileged"):
        await start(str(file))
    file.write_text(COMPOSE + "  database: {image: postgres}\n")
    with pytest.raises(ValueError, match="one Compose service"):
        await start(str(file))


async def test_a_config_has_a_creates_options_and_shows_no_secret(start):
    assert (await (await start(Config(env={"A": "b"}))).exec(["printenv", "A"])).stdout == "b\n"
    secret = {"env": "KEY", "value": "sesame", "hosts": ["a.test"]}
    config = Config(image="shown", secrets=[secret], checkout={"url": "https://a.test/r", "credential": "sesame"})
    logged = SandboxEnvironmentSpec("sandbox-executor", config).model_dump_json()
    assert "shown" in logged and "sesame" not in logged + repr(config)
    assert SandboxEnvironmentSpec.model_validate_json(logged).config.options["image"] == "shown"


async def test_only_the_sandboxs_own_user_is_accepted(start):
    environment = await start()
    for user in ["node", "1000"]:
        assert (await environment.exec(["true"], user=user)).success
    for user in ["root", "nobody"]:
        with pytest.raises(SandboxUserUnsupportedError):
            await environment.exec(["true"], user=user)


async def test_a_kill_for_memory_is_explained(start):
    environment = await start(Config(limits={"memory": "64m"}))
    assert "out of memory" in (await environment.exec(["tail", "/dev/zero"], timeout=60)).stderr


async def test_no_timeout_means_none_and_a_cancel_ends_the_command(start):
    # This daemon's default timeout is two seconds.
    environment = await start()
    assert (await environment.sandbox.exec(["sleep", "3"])).code == "TIMEOUT"
    assert (await environment.exec(["sleep", "3"])).success
    with anyio.move_on_after(3):
        await environment.exec(["sleep", "600"])
    assert (await environment.sandbox.commands())[-1]["code"] == "CANCELLED"


async def test_failures_are_those_that_inspect_shows_to_the_model(start):
    environment = await start()
    with pytest.raises(ValueError, match="embedded null byte"):
        await environment.exec(["echo", "a\0b"])
    background_job = ["sh", "-c", "sleep 600 >/dev/null 2>&1 &"]
    for _ in range(31):
        await environment.exec(background_job)
    with pytest.raises(SandboxUnavailableError, match="left processes running"):
        await environment.exec(background_job)
    assert (await environment.exec(["true"])).success

    # A request that the daemon refuses is a mistake in the set-up, for which no model is to be scored.
    with pytest.raises(SandboxError):
        await environment.exec(["true"], env={"": ""})
    await environment.sandbox._transport.send("DELETE", environment.sandbox._path)
    for operation in [environment.exec(["true"]), environment.read_file("a"), environment.write_file("a", "")]:
        with pytest.raises(SandboxUnavailableError, match="sandbox not found"):
            await operation
