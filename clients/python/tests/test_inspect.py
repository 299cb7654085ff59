"""Inspect's conformance suite for sandboxes, on the general image."""

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import SandboxUserUnsupportedError, sandbox
from inspect_ai.util._sandbox.self_check import *
from sandbox_executor import Client

NEED_ANOTHER_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture
async def sandbox_env(request):
    from sandbox_executor.inspect import Environment

    if request.node.originalname in NEED_ANOTHER_USER:
        request.applymarker(pytest.mark.xfail(raises=SandboxUserUnsupportedError, strict=True))
    environments = await Environment.sample_init("check", None, {})
    yield environments["default"]
    await Environment.sample_cleanup("check", None, environments, False)


def test_an_evaluation_finds_the_provider_by_its_name(tmp_path):
    @solver
    def read_note():
        async def solve(state, generate):
            state.metadata["note"] = (await sandbox().exec(["cat", "note"])).stdout
            return state

        return solve

    task = Task([Sample("Read it", files={"note": "from the sample"})], solver=read_note(), sandbox="sandbox-executor")
    [log] = eval(task, model="mockllm/model", log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error
    assert log.samples[0].metadata["note"] == "from the sample"
    assert Client().sandboxes() == []
