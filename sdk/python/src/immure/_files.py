"""Files inside a sandbox. Each operation runs within the confinement."""

import errno
import os
from base64 import b64decode
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from contextlib import aclosing
from typing import IO, TypeAlias, cast

from ._errors import error
from ._options import StrPath
from ._records import FileInfo, record
from ._target import Target

PART = 512 << 10
MAX_READ = 256 << 20

Source: TypeAlias = str | bytes | IO[bytes] | Iterable[bytes] | AsyncIterable[bytes]


class Files(Target):
    """The methods for files. A relative path starts at the sandbox's working directory."""

    async def read(
        self, path: StrPath, *, user: str | None = None, max_size: int = MAX_READ
    ) -> bytes:
        """Gives a file's bytes, and fails if there are more than `max_size`."""
        parts, size = [], 0
        async with aclosing(self.read_stream(path, user=user)) as stream:
            async for part in stream:
                size += len(part)
                if size > max_size:
                    what = f"{os.fspath(path)} is over {max_size} bytes"
                    remedy = "raise `max_size`, or use `read_stream`"
                    raise error("limit_exceeded", what, remedy=remedy, errno=errno.EFBIG)
                parts.append(part)
        return b"".join(parts)

    async def read_text(
        self, path: StrPath, *, user: str | None = None, max_size: int = MAX_READ
    ) -> str:
        """Gives a file of UTF-8, with its line ends as they are."""
        return (await self.read(path, user=user, max_size=max_size)).decode()

    async def read_stream(
        self, path: StrPath, *, user: str | None = None
    ) -> AsyncGenerator[bytes, None]:
        """Gives a file of any size in parts, of which only one is held at a time."""
        part = await self._call("file.read", path=path, user=user)
        try:
            while True:
                if part["data"]:
                    yield b64decode(part["data"])
                if not part["handle"]:
                    return
                part = await self._connection.call("file.read_more", handle=part["handle"])
        finally:
            if part["handle"]:
                self._connection.notify("release", handle=part["handle"])

    async def write(
        self,
        path: StrPath,
        data: Source,
        *,
        append: bool = False,
        mode: int | None = None,
        user: str | None = None,
    ) -> None:
        """Writes a file in place, and makes its parents. Files and iterables are streamed."""
        handle: str | None = None

        async def send(part: bytes | memoryview, more: bool) -> str | None:
            if handle:
                call = self._connection.call("file.write_more", handle=handle, data=part, more=more)
            else:
                how = {"append": append, "mode": mode, "user": user}
                call = self._call("file.write", path=path, data=part, more=more, **how)
            still_open: str | None = (await call)["handle"]
            return still_open

        try:
            # One part is held back, so that a small file takes a single request.
            held = bytearray()
            async with aclosing(_pieces(data)) as pieces:
                async for piece in pieces:
                    if len(held) + len(piece) > PART:
                        handle = await send(bytes(held), more=True)
                        held.clear()
                    held += piece
            handle = await send(bytes(held), more=False)
        finally:
            if handle:
                self._connection.notify("release", handle=handle)

    async def stat(
        self, path: StrPath, *, follow: bool = False, user: str | None = None
    ) -> FileInfo:
        """Describes a file, or with `follow` what a symlink leads to."""
        return record(FileInfo, await self._call("file.stat", path=path, follow=follow, user=user))

    async def list_dir(self, path: StrPath = ".", *, user: str | None = None) -> list[FileInfo]:
        """Describes a directory's entries, in the order of their names."""
        return [record(FileInfo, it) for it in await self._call("file.list", path=path, user=user)]

    async def mkdir(self, path: StrPath, *, user: str | None = None) -> None:
        """Makes a directory and its parents."""
        await self._call("file.mkdir", path=path, user=user)

    async def remove(
        self, path: StrPath, *, recursive: bool = False, user: str | None = None
    ) -> None:
        """Removes a file or a directory."""
        await self._call("file.remove", path=path, recursive=recursive, user=user)

    async def rename(self, path: StrPath, to: StrPath, *, user: str | None = None) -> None:
        """Renames a file or a directory."""
        await self._call("file.rename", path=path, to=to, user=user)

    async def copy_in(self, source: StrPath, target: StrPath) -> None:
        """Copies a file or a directory of the host to `target`, or into it if it is a directory."""
        await self._call("copy_in", source=_on_host(source), target=target)

    async def copy_out(
        self, source: StrPath, target: StrPath, *, checkpoint: int | None = None
    ) -> list[str]:
        """Copies to the host. Gives what was left out: special files, and links that lead away."""
        copied = await self._call(
            "copy_out", source=source, target=_on_host(target), checkpoint=checkpoint
        )
        return list(copied["left_out"])


def _on_host(path: StrPath) -> str:
    """Starts a relative path at this process's directory, which the server does not follow."""
    return os.path.join(os.getcwd(), path)


async def _pieces(data: Source) -> AsyncGenerator[memoryview, None]:
    """Gives the bytes of any source in pieces of at most `PART`."""
    if isinstance(data, str | bytes | bytearray | memoryview):
        data = [cast("bytes", data.encode() if isinstance(data, str) else data)]
    elif callable(read := getattr(data, "read", None)) and not isinstance(data, AsyncIterable):
        data = iter(lambda: read(PART) or b"", b"")
    if isinstance(data, AsyncIterable):
        async for block in data:
            for piece in _cut(block):
                yield piece
    else:
        for block in data:
            for piece in _cut(block):
                yield piece


def _cut(block: bytes) -> Iterable[memoryview]:
    view = memoryview(block).cast("B")
    return (view[start : start + PART] for start in range(0, len(view), PART))
