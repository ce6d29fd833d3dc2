"""The exception of this package, which is also the built-in one that fits."""

import functools
from collections.abc import Mapping
from typing import Any

_BUILT_IN: dict[str, type] = {
    "invalid_input": ValueError,
    "not_found": LookupError,
    "denied": PermissionError,
    "unreachable": ConnectionError,
}


class Error(Exception):
    """A refusal or a failure.

    With an `errno` it is also that `OSError`, such as `FileNotFoundError`. Without one, some kinds
    are also a `ValueError`, a `LookupError`, a `PermissionError` or a `ConnectionError`.
    """

    kind: str
    """The class to match on, such as `not_found`. The texts may change."""
    what: str
    cause: str | None
    remedy: str | None
    errno: int | None
    """What the kernel said inside the sandbox."""

    def __str__(self) -> str:
        parts = {"": self.what, "  cause: ": self.cause, "  remedy: ": self.remedy}
        return "\n".join(
            label + "\n    ".join(map(escape, text.split("\n")))
            for label, text in parts.items()
            if text
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return error, (self.kind, self.what, self.cause, self.remedy, self.errno)


def error(
    kind: str,
    what: str,
    cause: str | None = None,
    remedy: str | None = None,
    errno: int | None = None,
) -> Error:
    """Makes an error of the class that fits."""
    built_in = _BUILT_IN.get(kind) if errno is None else type(OSError(errno, ""))
    made = (_combined(built_in) if built_in else Error)(what)
    made.kind, made.what, made.cause, made.remedy, made.errno = kind, what, cause, remedy, errno
    return made


def decode_error(data: Mapping[str, Any]) -> Error:
    """Makes an error from the protocol's form."""
    return error(data["kind"], data["what"], *map(data.get, ("cause", "remedy", "errno")))


def escape(text: str) -> str:
    """Spells out control characters, since a worker may have chosen the text."""
    return "".join(one if one.isprintable() else repr(one)[1:-1] for one in text)


@functools.cache
def _combined(built_in: type) -> type[Error]:
    return type(built_in.__name__, (Error, built_in), {"__module__": "immure"})
