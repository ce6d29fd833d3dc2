"""What a sandbox is started with, and how that becomes the parameters of `create`."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict

from ._client import Client

StrPath: TypeAlias = str | os.PathLike[str]
Duration: TypeAlias = float | str | timedelta
"""Seconds, or a text such as `5m`."""
Size: TypeAlias = int | str
"""Bytes, or a text such as `512MiB`."""
Keep: TypeAlias = Literal["all", "work", "nothing"]


class Options(TypedDict, total=False):
    """The keywords that start a sandbox. With none, it has no network and no files of yours."""

    image: StrPath
    """An image's name, or the path of an archive or a Dockerfile. Default: the host's system."""
    user: str
    """`root`, another user of the image, or `@image` for the one that it names."""
    writable_root: bool
    """Puts a private, writable layer over the image."""
    workdir: str
    checkout: StrPath
    """A project to copy in. Relative paths in the other options then start there."""
    workspace_from: str
    """A directory of the image whose changes `diff` gives."""
    env: Mapping[str, str]
    allow: Sequence[str]
    """Hosts that it may reach, such as `example.com` or `*.example.com:443`."""
    packages: Sequence[str]
    """Registries that it may download from, such as `pip` or `apt`."""
    limits: Mapping[str, Any]
    """The `[limits]` of a policy, such as `{"memory": "2GiB", "timeout": 600}`."""
    engine: str
    policy: Mapping[str, Any]
    """Any keys of a policy file. The keywords above win over it."""
    policy_file: StrPath
    policy_sha256: str
    command: Sequence[str]
    """The worker, with which the sandbox ends. Without one it lives until it is closed."""
    name: str
    labels: Mapping[str, str]
    remote: str
    """The host to run it on, as `ssh` names it."""
    ask: bool
    """Holds a request that no grant covers until `approve` or `deny`."""
    without: Sequence[str]
    """The axes of confinement that the engine may lack."""
    keep: Keep
    """What stays on disk once it is closed. Default: `work`, which is what `gc` would keep."""
    client: Client


_POLICY_KEYS = ("image", "user", "writable_root", "workdir", "workspace_from", "engine")


def create_params(options: Options, *, is_new: bool) -> dict[str, Any]:
    """Translates all but `client`. A fork or a resumed sandbox has its checkout already."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    params: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    params.pop("client", None)
    policy = dict(params.pop("policy", {}))
    policy.update((key, params.pop(key)) for key in _POLICY_KEYS if key in params)
    if isinstance(policy.get("image"), os.PathLike):
        # A path object is never the name of an image.
        policy["image"] = os.path.join(".", policy["image"])
    if "limits" in params:
        policy["limits"] = {**policy.get("limits", {}), **params.pop("limits")}
    if "env" in params:
        env = policy.get("env", {})
        policy["env"] = {**env, "set": {**env.get("set", {}), **params.pop("env")}}
    if is_new and "checkout" not in params and "workspace_from" not in policy:
        policy.setdefault("checkout", False)
    directory = os.path.abspath(params.pop("checkout", "."))
    return {**params, "policy": policy, "directory": directory}
