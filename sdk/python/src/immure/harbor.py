"""An environment for Harbor: `harbor run -e immure.harbor:Environment`."""

import asyncio
import codecs
import contextlib
import tempfile
import uuid
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.options import EnvironmentOptions
from harbor.environments.tar_transfer import extract_dir, pack_dir, tar_pack_succeeded
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import ResourceMode

from . import _tasks
from ._connection import warn_once
from ._errors import error, escape
from ._options import Options
from ._sandbox import AsyncSandbox

__all__ = ["Environment"]

# How much of the end of each stream a result has.
_MAX_OUTPUT = 16 << 20


class Environment(BaseEnvironment):
    """The sandbox of one trial."""

    options_model = EnvironmentOptions
    _sandbox: AsyncSandbox | None = None

    @staticmethod
    def type() -> str:
        return "immure"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv6_addresses=True,
            dynamic_network_policy=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @property
    def sandbox(self) -> AsyncSandbox:
        """For what Harbor has no method for, such as receipts."""
        if self._sandbox is None:
            raise error("wrong_state", "the environment is not running", remedy="call `start`")
        return self._sandbox

    async def start(self, force_build: bool) -> None:
        options = self._image(force_build)
        options["allow"] = _rules(self.network_policy)
        options["env"] = self._startup_env()
        options["limits"] = self._limits()
        options["labels"] = {"harness": "harbor", "trial": escape(self.session_id)[:128]}
        self._sandbox = await _tasks.start(options)
        if workdir := self.task_env_config.workdir:
            await self.sandbox.mkdir(workdir)
        await self.ensure_dirs(self._mount_targets(writable_only=True))
        await self._upload_environment_dir_after_start()

    async def stop(self, delete: bool) -> None:
        box, self._sandbox = self._sandbox, None
        if box is not None:
            with contextlib.suppress(LookupError, ConnectionError):
                await box.close(keep="nothing" if delete else "all", grace=0)
            if not delete:
                self.logger.info(f"Sandbox kept. To enter it: immure resume {box.id} -- bash")

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user = self._resolve_user(user)
        name = None if user is None else str(user)
        _tasks.check_user(name)
        listener = self._output_callback()
        kept = {"stdout": bytearray(), "stderr": bytearray()}
        decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in kept}
        async with await self.sandbox.start(
            ["bash", "-c", command],
            cwd=cwd or self.task_env_config.workdir,
            env=self._merge_env(env),
            user=name,
            timeout=timeout_sec or None,
        ) as process:
            await process.close_input()
            async for chunk in process:
                kept[chunk.stream] += chunk.data
                del kept[chunk.stream][:-_MAX_OUTPUT]
                if listener and (text := decoders[chunk.stream].decode(chunk.data)):
                    await listener(text, chunk.stream)
            ran = await process.wait()
        if ran.timed_out:
            # Harbor takes a TimeoutError for the end of a whole phase.
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        stdout, stderr = (data.decode(errors="replace") for data in kept.values())
        return ExecResult(
            stdout=stdout, stderr=stderr or str(ran.error or ""), return_code=ran.code
        )

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self.sandbox.copy_in(source_path, target_path)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        target = Path(target_path)
        target.parent.mkdir(parents=True, exist_ok=True)
        async with contextlib.aclosing(self.sandbox.read_stream(source_path)) as parts:
            # A file that cannot be read must not leave an empty one.
            first = await anext(parts, b"")
            with target.open("wb") as file:
                file.write(first)
                async for part in parts:
                    file.write(part)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        staged = f"{target_dir}/.immure-upload-{uuid.uuid4().hex}.tar"
        with tempfile.TemporaryFile() as archive:
            await asyncio.to_thread(
                pack_dir, source_dir, archive, compress=False, include_root=False
            )
            archive.seek(0)
            await self.sandbox.write(staged, archive)
        ran = await self.sandbox.exec(["tar", "-xof", staged, "-C", target_dir])
        await self.sandbox.remove(staged)
        if ran.code != 0:
            raise ran.error or error("other", f"cannot copy to {target_dir}", ran.stderr.strip())

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        complaints = bytearray()
        with tempfile.TemporaryFile() as archive:
            async with await self.sandbox.start(["tar", "-cf", "-", "."], cwd=source_dir) as tar:
                async for chunk in tar:
                    if chunk.stream == "stdout":
                        archive.write(chunk.data)
                    elif len(complaints) < _MAX_OUTPUT:
                        complaints += chunk.data
                ran, said = await tar.wait(), complaints.decode(errors="replace").strip()
            if not tar_pack_succeeded(ran.code, stderr=said):
                raise ran.error or error("other", f"cannot copy {source_dir} out", said)
            archive.seek(0)
            # Harbor's own extraction leaves out what would lead outside the target.
            for refusal in await asyncio.to_thread(extract_dir, archive, target_dir):
                self.logger.warning(f"Left out of {source_dir}: {escape(refusal)}")

    def _validate_definition(self) -> None:
        image = self.task_env_config.docker_image
        require_agent_environment_definition(self.environment_dir, docker_image=image)
        if (self.environment_dir / COMPOSE_FILE_NAME).exists():
            what = f"cannot run a task with a {COMPOSE_FILE_NAME}"
            raise error("unsupported", what, remedy="describe it with a Dockerfile alone")
        if self._host_mounts:
            raise error("unsupported", "cannot mount host paths", remedy="leave the mounts out")

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        # Revoking comes first, so that the two policies never add up.
        wanted = _rules(network_policy)
        await self.sandbox.revoke_all()
        if wanted:
            await self.sandbox.grant(allow=wanted)

    def _image(self, force_build: bool) -> Options:
        image, context = self.task_env_config.docker_image, self.environment_dir.absolute()
        if image and should_use_prebuilt_docker_image(
            context, docker_image=image, force_build=force_build
        ):
            return {"image": image}
        return {"image": context / DOCKERFILE_NAME, "policy": {"build": {"context": context}}}

    def _limits(self) -> dict[str, float]:
        memory = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        limits = {
            "cpus": self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT),
            "memory": (memory or 0) << 20,
            "disk": (self._effective_storage_mb or 0) << 20,
        }
        return {key: value for key, value in limits.items() if value}


def _rules(policy: NetworkPolicy) -> list[str]:
    if policy.network_mode == NetworkMode.PUBLIC:
        warn_once("the task's network_mode is public, so it reaches any public host")
        return [_tasks.PUBLIC]
    return _tasks.rules(policy.allowed_hosts)
