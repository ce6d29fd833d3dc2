"""The sandbox `immure` of Inspect AI. It takes an image, a Dockerfile or a compose file."""

import contextlib
import errno
import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, overload

import anyio
import yaml
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    is_dockerfile,
    sandboxenv,
)

from . import _tasks
from ._client import find_executable
from ._compose import Service, interpolate, translate
from ._errors import Error, error, escape
from ._processes import AsyncProcess
from ._sandbox import AsyncSandbox

__all__ = ["Environment"]

# What Inspect's own Docker sandbox uses for a task that names nothing.
_DEFAULT_IMAGE = "python:3.12-bookworm"
_LABELS = {"harness": "inspect"}
_MAX_OUTPUT = 128 << 20
_HEALTH_INTERVAL = 0.25


@sandboxenv(name="immure")
class Environment(SandboxEnvironment):
    """The sandbox of one sample."""

    sandbox: AsyncSandbox
    """For what Inspect has no method for, such as receipts."""

    _live: ClassVar[dict["Environment", SandboxEnvironmentConfigType | None]] = {}

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox
        self._service: AsyncProcess | None = None

    @classmethod
    def config_files(cls) -> list[str]:
        composed = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]
        return [*composed, "Dockerfile"]

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        service = _read(config, metadata)
        labels = {**_LABELS, "task": escape(task_name)[:128]}
        environment = cls(await _tasks.start({**service.options, "labels": labels}))
        try:
            await environment._start_service(service)
        except BaseException:
            with anyio.CancelScope(shield=True):
                await environment.sandbox.close(grace=0)
            raise
        cls._live[environment] = config
        return {service.name: environment}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._close(keep=False)

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        for environment in [one for one, its in cls._live.items() if its == config]:
            await environment._close(keep=not cleanup)
            if not cleanup:
                print(f"Sandbox kept. To enter it: immure resume {environment.sandbox.id} -- bash")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        for found in await AsyncSandbox.list(labels=_LABELS, all=True):
            # Without an id, spare those of an eval that still runs.
            if found.id == id or (id is None and found.state in ("settled", "unknown")):
                await (await AsyncSandbox.open(found.id)).destroy(force=True)
                print(f"Removed {found.id}")

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        _tasks.check_user(user)
        limit = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, _MAX_OUTPUT)
        with _availability():
            ran = await self.sandbox.exec(
                cmd, input=input, cwd=cwd, env=env, user=user, timeout=timeout, max_output=limit
            )
        if ran.timed_out:
            message = f"The command timed out after {timeout} seconds."
            raise SandboxTimeoutError(message, ran.stdout + ran.stderr, reason="command")
        if ran.outcome in ("lost", "cancelled"):
            raise SandboxUnavailableError("The sandbox ended while the command ran.") from ran.error
        if isinstance(ran.error, PermissionError):
            raise ran.error
        if ran.truncated:
            stated = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(stated, ran.stdout + ran.stderr)
        stderr = ran.stderr or (f"{ran.error}\n" if ran.error else "")
        return ExecResult(ran.code == 0, ran.code, ran.stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        _refuse_permissions_of(user)
        with _availability(file):
            await self.sandbox.write(file, contents, user=user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        _refuse_permissions_of(user)
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            with _availability(file):
                contents = await self.sandbox.read(file, user=user, max_size=limit)
        except OSError as failure:
            if failure.errno != errno.EFBIG:
                raise
            stated = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
            raise OutputLimitExceededError(stated, None) from None
        return contents.decode() if text else contents

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        if (await self.sandbox.info()).state != "running":
            raise ConnectionError("The sandbox is not running.")
        as_user = ["--user", user] if user else []
        words = [find_executable(), "exec", *as_user, self.sandbox.id, "--", "bash", "-l"]
        return SandboxConnection(type="immure", command=shlex.join(words))

    async def _start_service(self, service: Service) -> None:
        if service.command:
            unheard = ["/bin/sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh"]
            self._service = await self.sandbox.start([*unheard, *service.command])
        deadline = anyio.current_time() + service.health_seconds
        while service.health_test:
            left = max(deadline - anyio.current_time(), _HEALTH_INTERVAL)
            ran = await self.sandbox.exec(service.health_test, timeout=left, max_output=4096)
            if ran.code == 0:
                return
            if anyio.current_time() >= deadline:
                cause = f"its healthcheck gave {ran.code}: {ran.stdout}{ran.stderr}".strip()
                remedy = "check its `command`, or give it a longer `start_period`"
                raise error("wrong_state", "the service did not become healthy", cause, remedy)
            await anyio.sleep(_HEALTH_INTERVAL)

    async def _close(self, *, keep: bool) -> None:
        self._live.pop(self, None)
        with anyio.CancelScope(shield=True), contextlib.suppress(LookupError, ConnectionError):
            await self.sandbox.close(keep="all" if keep else "nothing", grace=0)


def _read(config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, Any]) -> Service:
    if isinstance(config, ComposeConfig):
        return translate(config.model_dump(exclude_none=True, by_alias=True), os.getcwd())
    if not isinstance(config, str | None):
        remedy = "give an image, a Dockerfile, a compose file or a ComposeConfig"
        raise error("invalid_input", f"cannot use a {type(config).__name__}", remedy=remedy)
    if config and config.endswith((".yaml", ".yml")):
        own = {
            f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": str(value)
            for key, value in metadata.items()
        }
        with open(config, "rb") as file:
            compose = interpolate(yaml.safe_load(file) or {}, {**os.environ, **own})
        return translate(compose, os.path.dirname(os.path.abspath(config)))
    if is_dockerfile(config):
        path = os.path.abspath(config)
        return Service({"image": path, "policy": {"build": {"context": os.path.dirname(path)}}})
    return Service({"image": config or _DEFAULT_IMAGE})


def _refuse_permissions_of(user: str | None) -> None:
    """Inspect asks a provider to enforce a user's permissions on a file, or else to refuse."""
    if user not in (None, "root", "0"):
        why = "users inside an immure sandbox share one uid"
        raise SandboxUserUnsupportedError(f"Cannot enforce the permissions of {user}: {why}.")


@contextlib.contextmanager
def _availability(file: str | None = None) -> Iterator[None]:
    """Tells the end of the sandbox from a failure inside it."""
    try:
        yield
    except Error as failure:
        if failure.errno is not None:
            # Inspect tells the model of `strerror` and `filename`.
            raise OSError(failure.errno, os.strerror(failure.errno), file) from failure
        if failure.kind in ("wrong_state", "unreachable", "not_found", "interrupted"):
            raise SandboxUnavailableError(str(failure)) from failure
        raise
