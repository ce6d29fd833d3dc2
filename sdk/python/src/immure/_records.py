"""The values that methods return. Times are texts in the form of RFC 3339."""

from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

from ._errors import Error, decode_error

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    """How a command ended, and what it printed."""

    code: int
    """As a shell gives it: 128 + N after a signal, 124 after a timeout, 125 to 127 if refused."""
    outcome: str
    """`exited`, `signalled`, `deadline`, `refused`, `cancelled`, `out_of_memory` or `lost`."""
    signal: int | None
    error: Error | None
    """Why it was refused or lost."""
    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: bool
    """Whether the end of either stream is missing."""

    @property
    def timed_out(self) -> bool:
        return self.outcome == "deadline"

    @property
    def stdout(self) -> str:
        """As UTF-8, with U+FFFD for what is not."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """As UTF-8, with U+FFFD for what is not."""
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class Chunk:
    """A part of a process's output. It may end in the middle of a character."""

    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Logs:
    """The last 16 MiB of each of the worker's streams."""

    stdout: bytes
    stderr: bytes
    truncated: bool


@dataclass(frozen=True)
class Info:
    """The short form of a sandbox's evidence."""

    id: str
    name: str | None
    labels: dict[str, str]
    engine: str
    state: str
    """`starting`, `running`, `settled` or `unknown`."""
    created: str
    ports: dict[int, int]
    """The port on the host's loopback for each published port inside."""
    gaps: list[str]
    """What its confinement does not cover."""


@dataclass(frozen=True)
class Closed:
    """What is left of a sandbox."""

    evidence: dict[str, Any]
    kept: str | None
    """Why it is still on disk, or `None` if it was removed."""


@dataclass(frozen=True)
class FileInfo:
    """One file inside. The worker chose its name and its target."""

    name: str
    kind: str
    """`file`, `directory`, `symlink` or `other`."""
    mode: int
    size: int
    modified_ms: int
    target: str | None


@dataclass(frozen=True)
class Grant:
    """A grant as it stands."""

    id: str
    kind: str
    scope: str
    """What it allows, in words."""
    state: str
    expires_at: str | None
    uses: int | None
    used: int
    max_bytes: int | None
    bytes: int
    port: int | None
    """The loopback port inside that leads to it."""
    usage: dict[str, Any] | None
    """What its model requests have spent."""


@dataclass(frozen=True)
class Question:
    """A request that waits for `approve` or `deny`."""

    id: str
    host: str
    port: int
    scope: str | None
    """What an approval would allow, if that is no host."""
    operation: str
    deadline: str


@dataclass(frozen=True)
class Checkpoint:
    """A sandbox's files at one moment."""

    number: int
    created: str
    automatic: bool
    files: int
    """How many paths differ from the start."""


@dataclass(frozen=True)
class Change:
    """One changed path of the workspace."""

    path: str
    status: str
    """`added`, `modified`, `deleted` or `replaced`."""
    patch: bytes | None
    """In git's format, where a patch can carry it."""
    held_back: str | None
    """Why `apply` leaves it out unless it is named."""


@dataclass(frozen=True)
class Applied:
    """The paths that `apply` has dealt with."""

    changed: list[str]
    held_back: list[str]
    conflicts: list[str]


@dataclass(frozen=True)
class Undone:
    """The paths that `undo` has dealt with."""

    restored: list[str]
    left: list[str]


@dataclass(frozen=True)
class Branched:
    """The branch that `branch` has made."""

    tip: str
    held_back: list[str]
    uncommitted: list[str]


@dataclass(frozen=True)
class Fetched:
    """The commit of each ref that `fetch` has brought."""

    refs: dict[str, str]
    held_back: list[str]


@dataclass(frozen=True)
class Freed:
    """What `gc` has done."""

    removed: list[str]
    kept: dict[str, str]
    """Why each of the others was kept, by its id."""
    images: bool
    bytes: int
    errors: list[Error]


def record(kind: type[T], data: Mapping[str, Any], **replaced: Any) -> T:
    """Makes a record from the protocol's form, whose later versions may have more fields."""
    names = (field.name for field in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: data.get(name) for name in names} | replaced)


def result(outcome: Mapping[str, Any], stdout: bytes, stderr: bytes, truncated: bool) -> Result:
    reason = decode_error(outcome["reason"]) if outcome.get("reason") else None
    code, kind, signal = outcome["status"], outcome["kind"], outcome.get("signal")
    return Result(code, kind, signal, reason, stdout, stderr, truncated)


def info(data: Mapping[str, Any]) -> Info:
    return record(Info, data, ports=ports(data["published"]))


def ports(published: list[dict[str, int]]) -> dict[int, int]:
    return {one["inside"]: one["port"] for one in published}


def change(data: Mapping[str, Any]) -> Change:
    return record(Change, data, patch=None if data["patch"] is None else b64decode(data["patch"]))
