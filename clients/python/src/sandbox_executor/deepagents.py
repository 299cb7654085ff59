"""A Deep Agents backend. It needs the `deepagents` extra."""

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from ._errors import SandboxError
from ._sync.sandbox import Sandbox

# The home is saved with the workspace, and is hidden from git.
ARTIFACTS_FOLDER = "/workspace/.sandbox-home/.deepagents"


class _Operations(BaseSandbox):
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    @property
    def id(self) -> str:
        return self._sandbox.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        result = self._sandbox.exec(["bash", "-c", command], timeout=timeout or None, keep_children=True)
        return ExecuteResponse(result.output + result.explanation, result.exit_code, truncated=result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, error="invalid_path")
        try:
            self._sandbox.files.write(path, content)
        except SandboxError as error:
            return FileUploadResponse(path, error=_name_of(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, content=self._sandbox.files.read_bytes(path))
        except SandboxError as error:
            return FileDownloadResponse(path, error=_name_of(error))


class _Delegate(_Operations):
    """Runs commands through the outer backend, so that a subclass which changes `execute` sees them all."""

    def __init__(self, outer: _Operations) -> None:
        super().__init__(outer._sandbox)
        self._outer = outer

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return self._outer.execute(command, timeout=timeout)


class SandboxBackend(_Operations, CompositeBackend):
    """Runs an agent's tools in a sandbox, whose image must have bash and `python3`. The caller ends the sandbox."""

    def __init__(self, sandbox: Sandbox) -> None:
        _Operations.__init__(self, sandbox)
        # Deep Agents keeps long results and old messages in `/`, which is read-only here. It asks only a composite
        # backend for another folder, so this is one, with no routes.
        CompositeBackend.__init__(self, default=_Delegate(self), routes={}, artifacts_root=ARTIFACTS_FOLDER)


def _name_of(error: SandboxError) -> str:
    if error.code == "IS_FOLDER":
        return "is_directory"
    if error.status == 403:
        return "permission_denied"
    return {"path not found": "file_not_found", "invalid path": "invalid_path"}.get(error.message, str(error))
