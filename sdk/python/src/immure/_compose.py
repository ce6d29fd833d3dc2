"""Translates a compose file of one service. What cannot be honoured is refused by name."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ._connection import warn_once
from ._errors import Error, error
from ._options import Options
from ._tasks import PUBLIC

_HONOURED = """build command cpus deploy entrypoint environment healthcheck image mem_limit
network_mode networks pids_limit ports read_only user working_dir"""
# These change nothing that a task can count on, or ask for what always holds.
_HARMLESS = """cap_drop container_name expose init mem_reservation memswap_limit pull_policy restart
stdin_open stop_grace_period tty"""
_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?:(:?)([-?+])([^}]*))?\})")
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}


@dataclass(frozen=True)
class Service:
    options: Options
    name: str = "default"
    command: list[str] = field(default_factory=list)
    """Runs in the background, beside the task."""
    health_test: list[str] = field(default_factory=list)
    health_seconds: float = 0
    """How long the test may take to pass."""


def translate(compose: Mapping[str, Any], directory: str) -> Service:
    """Gives the service of a parsed compose file, whose relative paths start at `directory`."""
    services = compose.get("services") or {}
    if len(services) != 1:
        raise _unsupported(f"{len(services)} services", "run them all in one")
    [(name, service)] = services.items()
    _check_keys(service, f"{_HONOURED} {_HARMLESS}")
    options = _image(service, directory)
    options["allow"] = _network(service, compose.get("networks") or {})
    options["env"] = _pairs(service.get("environment"))
    options["limits"] = _limits(service)
    options["writable_root"] = not service.get("read_only")
    if "user" in service:
        options["user"] = str(service["user"])
    if "working_dir" in service:
        options["workdir"] = service["working_dir"]
    # As in Docker, a lone port is shown on any free one.
    ports = [str(port).removeprefix("127.0.0.1:") for port in service.get("ports", ())]
    publish = [port if ":" in port else f"0:{port}" for port in ports]
    options["policy"] = {**options.get("policy", {}), "publish": publish}
    command = _words(service.get("entrypoint")) + _words(service.get("command"))
    return Service(options, name, command, *_health(service.get("healthcheck") or {}))


def interpolate(value: Any, variables: Mapping[str, str]) -> Any:
    """Replaces `$NAME`, `${NAME:-default}` and their kin in each text of a parsed file."""

    def replace(found: re.Match[str]) -> str:
        dollar, bare, braced, colon, operator, word = found.groups()
        if dollar:
            return "$"
        text = variables.get(bare or braced)
        is_set = bool(text) if colon else text is not None
        if operator == "+":
            return word if is_set else ""
        if operator == "?" and not is_set:
            raise error("invalid_input", f"the compose file needs {braced}", word, "set it")
        return word if operator == "-" and not is_set else text or ""

    if isinstance(value, dict):
        return {key: interpolate(one, variables) for key, one in value.items()}
    if isinstance(value, list):
        return [interpolate(one, variables) for one in value]
    return _VARIABLE.sub(replace, value) if isinstance(value, str) else value


def _image(service: Mapping[str, Any], directory: str) -> Options:
    build = service.get("build")
    if build is None:
        if "image" not in service:
            raise error(
                "invalid_input", "the service has no image", remedy="give it one, or `build`"
            )
        return {"image": service["image"]}
    build = {"context": build} if isinstance(build, str) else build
    _check_keys(build, "args context dockerfile target")
    context = os.path.join(directory, build.get("context", "."))
    how = {"context": context, "args": _pairs(build.get("args")), "target": build.get("target")}
    dockerfile = os.path.join(context, build.get("dockerfile", "Dockerfile"))
    return {"image": dockerfile, "policy": {"build": how}}


def _network(service: Mapping[str, Any], networks: Mapping[str, Any]) -> list[str]:
    mode, own = service.get("network_mode"), service.get("x-immure") or {}
    _check_keys(own, "allow")
    if mode not in (None, "none", "bridge", "default"):
        raise _unsupported(f"network_mode: {mode}", "use `none`, or leave it out")
    joined = [networks.get(name) or {} for name in service.get("networks") or ["default"]]
    if mode == "none" or (mode is None and all(_is_internal(one) for one in joined)):
        if own.get("allow"):
            raise _unsupported("`x-immure.allow` and no network", "leave one of them out")
        return []
    if "allow" in own:
        return list(own["allow"])
    if mode is None and any(one.get("external") or one.get("driver_opts") for one in joined):
        raise _unsupported("a network whose reach it does not state", "use `x-immure.allow`")
    warn_once("the compose file does not limit the network, so the task reaches any public host")
    return [PUBLIC]


def _is_internal(network: Mapping[str, Any]) -> bool:
    return str(network.get("internal")).lower() == "true"


def _limits(service: Mapping[str, Any]) -> dict[str, Any]:
    resources = (service.get("deploy") or {}).get("resources") or {}
    _check_keys(resources.get("reservations") or {}, "cpus memory")
    stated = resources.get("limits") or {}
    memory = service.get("mem_limit", stated.get("memory"))
    cpus = float(service.get("cpus", stated.get("cpus", 0)))
    pids = max(0, int(service.get("pids_limit", stated.get("pids", 0))))
    return {key: it for key, it in {"memory": memory, "cpus": cpus, "pids": pids}.items() if it}


def _health(check: Mapping[str, Any]) -> tuple[list[str], float]:
    test = check.get("test") or ["NONE"]
    kind, *words = ["CMD-SHELL", test] if isinstance(test, str) else test
    if kind == "NONE" or check.get("disable"):
        return [], 0
    attempt = _seconds(check.get("interval", "30s")) + _seconds(check.get("timeout", "30s"))
    patience = _seconds(check.get("start_period", "0s")) + int(check.get("retries", 3)) * attempt
    return ["/bin/sh", "-c", *words] if kind == "CMD-SHELL" else words, patience


def _seconds(text: str) -> float:
    parts = re.findall(r"([\d.]+)(ms|us|h|m|s)", str(text))
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _pairs(given: Mapping[str, Any] | list[str] | None) -> dict[str, str]:
    """Reads variables in either form. A name without a value takes this process's."""
    if isinstance(given, list):
        parts = (one.partition("=") for one in given)
        given = {name: value if equals else None for name, equals, value in parts}
    values = {
        name: os.environ.get(name) if it is None else it for name, it in (given or {}).items()
    }
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in values.items()
        if value is not None
    }


def _words(command: str | list[str] | None) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else list(map(str, command or ()))


def _check_keys(table: Mapping[str, Any], known: str) -> None:
    keys = [key for key, value in table.items() if value not in (None, False, [], {})]
    if others := [key for key in keys if key not in known.split() and not key.startswith("x-")]:
        raise _unsupported(", ".join(f"`{key}`" for key in others), "leave that out")


def _unsupported(what: str, remedy: str) -> Error:
    return error("unsupported", "cannot honour the compose file", f"it has {what}", remedy)
