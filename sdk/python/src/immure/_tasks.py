"""Starts the sandbox of a harness's task, with the task's network and no more."""

import ipaddress
import os
from collections.abc import Iterable, Sequence

from ._connection import warn_once
from ._errors import Error, error
from ._options import Options
from ._sandbox import AsyncSandbox

PUBLIC = "*:*"
"""The rule for every port of every public host."""

_BUILD_HINT = (
    "A Dockerfile's steps have only the task's network. To give them more, set "
    "IMMURE_BUILD_PACKAGES (such as apt,pip) or IMMURE_BUILD_ALLOW (hosts, or *)."
)
_LIMITS_HINT = "To run a task without its limits, set IMMURE_TASK_LIMITS=ignore."


async def start(options: Options) -> AsyncSandbox:
    """Starts a sandbox that leaves nothing behind, and reaches only what `allow` names."""
    options = {"user": "@image", "writable_root": True, "keep": "nothing", **options}
    if os.environ.get("IMMURE_TASK_LIMITS") == "ignore":
        options.pop("limits", None)
    is_built = "build" in options.get("policy", {})
    try:
        if is_built:
            await _build(options)
        box = await AsyncSandbox.create(**options)
    except Error as failure:
        if failure.kind == "unsupported" and options.get("limits"):
            failure.add_note(_LIMITS_HINT)
        elif is_built:
            failure.add_note(_BUILD_HINT)
        raise
    try:
        await _revoke_others(box, options.get("allow", ()))
    except BaseException:
        await box.close()
        raise
    return box


def rules(hosts: Iterable[str]) -> list[str]:
    """Turns a task's hosts into rules for all their ports.

    A rule that spells out an address can lead to this machine or its network, which a task must not
    choose. To a task, loopback is its own, so that needs no rule.
    """
    found = []
    for host in dict.fromkeys(host.lower().rstrip(".") for host in hosts):
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            if host.rpartition(".")[2] != "localhost":
                found.append(f"{host}:*")
            continue
        address = getattr(address, "ipv4_mapped", None) or address
        if address.is_loopback:
            continue
        if not address.is_global or address.is_multicast:
            what = f"the task asks for {host}, which is not a public address"
            remedy = "let it ask for a name, and put that under `[relay] resolve` in your settings"
            raise error("denied", what, remedy=remedy)
        found.append(f"[{address}]:*" if address.version == 6 else f"{address}:*")
    return found


def check_user(user: str | None) -> None:
    """Warns of a task that may count on file permissions between users."""
    if user not in (None, "root", "0"):
        warn_once(f"users inside are only names: {user} can read and write root's files")


async def _build(options: Options) -> None:
    """Builds the image in a sandbox of its own, if the user has given builds more network."""
    allow, packages = _listed("IMMURE_BUILD_ALLOW"), _listed("IMMURE_BUILD_PACKAGES")
    if allow or packages:
        wider = options.copy()
        wider["allow"] = list(dict.fromkeys([*options.get("allow", ()), *allow]))
        if packages:
            wider["packages"] = packages
        await (await AsyncSandbox.create(**wider)).close()


async def _revoke_others(box: AsyncSandbox, allowed: Sequence[str]) -> None:
    """Withdraws the grants of the user's configuration, before any of the task's code runs."""
    for grant in await box.grants():
        if grant.id not in allowed or grant.kind != "tunnel":
            await box.revoke(grant.id)
            warn_once(f"the grant {grant.id} is not the task's, and is revoked in its sandboxes")


def _listed(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()
