"""A backend for deepagents: `create_deep_agent(backend=Backend(sandbox))`."""

import errno

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox

from ._blocking import Sandbox
from ._errors import Error
from ._sandbox import AsyncSandbox
from ._waiting import run

__all__ = ["Backend"]

_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.EINVAL: "invalid_path",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
}


class Backend(BaseSandbox):
    """Runs an agent's tools in `sandbox`, which needs `python3` and stays yours to close.

    `timeout` is the seconds for a command that names none.
    """

    def __init__(self, sandbox: Sandbox | AsyncSandbox, *, timeout: float = 1800) -> None:
        self._sandbox = sandbox.aio if isinstance(sandbox, Sandbox) else sandbox
        self._timeout = timeout

    @property
    def id(self) -> str:
        return self._sandbox.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return run(self.aexecute(command, timeout=timeout))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return run(self.aupload_files(files))

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return run(self.adownload_files(paths))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = self._timeout if timeout is None else timeout
        # To deepagents, a timeout of 0 is none.
        shell = ["/bin/sh", "-c", f"exec 2>&1; {command}"]
        ran = await self._sandbox.exec(shell, timeout=seconds or None)
        output = ran.stdout + (ran.stderr or str(ran.error or ""))
        if ran.timed_out:
            output += f"\nThe command timed out after {seconds} seconds."
        return ExecuteResponse(output, ran.code, ran.truncated)

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [await self._upload(path, content) for path, content in files]

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [await self._download(path) for path in paths]

    async def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, "invalid_path")
        try:
            await self._sandbox.write(path, content)
        except Error as failure:
            return FileUploadResponse(path, _describe(failure))
        return FileUploadResponse(path)

    async def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, await self._sandbox.read(path))
        except Error as failure:
            return FileDownloadResponse(path, error=_describe(failure))


def _describe(failure: Error) -> str:
    return _FILE_ERRORS.get(failure.errno) or str(failure)
