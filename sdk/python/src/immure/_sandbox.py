"""The life of a sandbox. Every operation is written once, here and in the bases, as a coroutine."""

import builtins
import contextlib
from base64 import b64decode
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Self, Unpack

from ._authority import Authority
from ._client import Client, connect
from ._connection import Connection
from ._errors import decode_error
from ._files import Files
from ._options import Duration, Keep, Options, create_params
from ._processes import Commands
from ._records import Closed, Freed, Info, Logs, info, record
from ._review import Review


class AsyncSandbox(Commands, Files, Authority, Review):
    """A sandbox for asyncio, which `create` starts.

    It lives until it is closed, its time runs out, or this process ends in any way.
    """

    def __init__(self, connection: Connection, description: Mapping[str, Any]) -> None:
        super().__init__(connection, description["id"])
        self._keep: Keep | None = description["keep"]
        self._closed: Closed | None = None

    @classmethod
    async def create(cls, **options: Unpack[Options]) -> Self:
        """Starts a sandbox."""
        params = create_params(options, is_new=True)
        return await cls._create(connect(options.get("client")), params)

    @classmethod
    async def resume(cls, sandbox: str, /, **options: Unpack[Options]) -> Self:
        """Starts a sandbox on the files of one that has ended and was kept."""
        params = create_params(options, is_new=False) | {"resume": sandbox}
        return await cls._create(connect(options.get("client")), params)

    @classmethod
    async def open(cls, sandbox: str, /, *, client: Client | None = None) -> Self:
        """Finds a sandbox by its id or name, whoever started it."""
        connection = connect(client)
        return cls(connection, await connection.call("open", sandbox=sandbox))

    @staticmethod
    async def list(
        *,
        labels: Mapping[str, str | None] | None = None,
        all: bool = False,
        client: Client | None = None,
    ) -> builtins.list[Info]:
        """Describes the live sandboxes, or `all`, that have `labels`. `None` is any value."""
        pairs = (labels or {}).items()
        wanted = [key if value is None else f"{key}={value}" for key, value in pairs]
        return [info(one) for one in await connect(client).call("list", labels=wanted, all=all)]

    @staticmethod
    async def gc(
        *,
        older_than: Duration | None = None,
        force: bool = False,
        images: bool = False,
        dry_run: bool = False,
        client: Client | None = None,
    ) -> Freed:
        """Removes the ended sandboxes that hold no work, as `immure gc` does."""
        how = {"older_than": older_than, "force": force, "images": images, "dry_run": dry_run}
        freed = await connect(client).call("gc", **how)
        return record(Freed, freed, errors=[decode_error(one) for one in freed["errors"]])

    async def fork(self, checkpoint: int | None = None, **options: Unpack[Options]) -> Self:
        """Starts a sandbox on a copy of this one's files. Processes are not copied."""
        source = self.id if checkpoint is None else f"{self.id}@{checkpoint}"
        params = {"keep": self._keep, **create_params(options, is_new=False), "fork": source}
        client = options.get("client")
        return await self._create(connect(client) if client else self._connection, params)

    async def info(self) -> Info:
        """Describes it as it is now."""
        return info(await self._call("open"))

    async def evidence(self) -> dict[str, Any]:
        """Gives its record, as `immure schema evidence` describes it."""
        return dict(await self._call("evidence"))

    async def logs(self) -> Logs:
        """Gives what the worker that `command` started has printed."""
        logs = await self._call("logs")
        return Logs(b64decode(logs["stdout"]), b64decode(logs["stderr"]), logs["truncated"])

    async def events(self, *, follow: bool = True) -> AsyncGenerator[dict[str, Any], None]:
        """Gives its events from the start, and with `follow` until it has ended.

        The latest 2048 are kept. `{"event": "missed", "count": N}` stands for any that are not.
        """
        position = 0
        while True:
            page = await self._call("events", wait=follow, **{"from": position})
            if page["missed"]:
                yield {"event": "missed", "count": page["missed"]}
            for event in page["events"]:
                yield event
            if page["ended"] or not follow:
                return
            position = page["next"]

    async def wait(self) -> dict[str, Any]:
        """Waits until it has ended, and gives its evidence."""
        return dict(await self._call("wait"))

    async def stop(self, *, grace: Duration | None = None) -> dict[str, Any]:
        """Ends its processes, and gives its evidence. Its files stay for `diff` and `resume`."""
        return dict(await self._call("stop", grace=grace))

    async def close(self, *, keep: Keep | None = None, grace: Duration | None = None) -> Closed:
        """Stops it, and removes it unless it is to be kept. A second call does nothing."""
        if self._closed is None:
            self._closed = record(Closed, await self._call("close", keep=keep, grace=grace))
        return self._closed

    async def destroy(self, *, force: bool = False) -> None:
        """Removes it as `immure rm` does. Only `force` stops it, or drops unapplied work."""
        await self._call("remove", force=force)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # It may have been removed already, or have ended with its client.
        with contextlib.suppress(LookupError):
            if self._connection.is_open:
                await self.close()

    def __repr__(self) -> str:
        return f"<immure.AsyncSandbox {self.id}>"

    @classmethod
    async def _create(cls, connection: Connection, params: Mapping[str, Any]) -> Self:
        return cls(connection, await connection.call("create", **params))
