"""LangChain's conformance suite for sandboxes, on the general image."""

import subprocess
from pathlib import Path

import pytest
from deepagents.backends.protocol import ExecuteResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_tests.integration_tests import SandboxIntegrationTests
from sandbox_executor import Sandbox
from sandbox_executor.deepagents import SandboxBackend

# The pinned versions of the suite and of Deep Agents disagree on these, whatever the backend.
FAIL_EVERYWHERE = [
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
]


class TestSandboxBackend(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with Sandbox.create() as sandbox:
            yield SandboxBackend(sandbox)

    @pytest.fixture(autouse=True)
    def excuse(self, request):
        if request.node.originalname in FAIL_EVERYWHERE:
            request.applymarker(pytest.mark.xfail(raises=AssertionError, strict=True))


class LocalBackend(BaseSandbox):
    id = "local"

    def execute(self, command, *, timeout=None):
        ran = subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=False)
        return ExecuteResponse(ran.stdout + ran.stderr, ran.returncode)

    def upload_files(self, files):
        for path, content in files:
            Path(path).write_bytes(content)
        return [FileUploadResponse(path) for path, _ in files]

    def download_files(self, paths):
        raise NotImplementedError


@pytest.mark.parametrize("name", FAIL_EVERYWHERE)
def test_what_is_excused_fails_with_no_sandbox_too(name, tmp_path):
    suite = TestSandboxBackend()
    suite.test_write_new_file(LocalBackend(), str(tmp_path))
    with pytest.raises(AssertionError):
        getattr(suite, name)(LocalBackend(), str(tmp_path / name))
