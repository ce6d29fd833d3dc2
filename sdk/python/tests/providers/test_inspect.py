import asyncio
import shlex
import subprocess
import sys

import pytest
from inspect_ai.util import (
    ComposeConfig,
    ComposeService,
    OutputLimitExceededError,
    SandboxUnavailableError,
)

import immure
from immure.inspect import Environment
from providers import inspect_task
from providers.inspect_task import replies, run
from support import assert_killing_leaves_nothing, attempts, fetch


def bash(command):
    return "bash", {"command": command}


def page(url):
    return bash(f"{shlex.join(fetch(url))} 2>/dev/null || echo refused")


@pytest.mark.also_as_root
def test_an_eval_uses_bash_the_editor_and_a_session_and_leaves_nothing(debian):
    before = attempts()
    edit = {"command": "str_replace", "path": "/app/a.txt", "old_str": "old", "new_str": "new"}
    calls = [
        bash("id -un; cat /app/a.txt /etc/made"),
        ("text_editor", edit),
        ("bash_session", {"action": "type_submit", "input": "cd /app; N=$((6 * 7))"}),
        ("bash_session", {"action": "type_submit", "input": 'echo "$(cat a.txt)-$N"'}),
    ]
    sample = {"files": {"/app/a.txt": "old\n"}, "setup": "echo set up >/etc/made"}
    log = run(("immure", debian), calls, sample)
    first, _, _, last = replies(log)
    assert first == "root\nold\nset up\n"
    assert "new-42" in last
    assert log.results.scores[0].metrics["accuracy"].value == 1
    assert attempts() == before


def test_a_dockerfile_beside_the_task_is_found_and_only_its_build_gets_the_network(
    tmp_path, monkeypatch, settings, site
):
    (tmp_path / "task").mkdir()
    monkeypatch.chdir(tmp_path / "task")
    (tmp_path / "task/Dockerfile").write_text(
        "FROM localhost/debian:test\nWORKDIR /srv\n"
        f"RUN {shlex.join(fetch(site.url))} >page\nUSER dev\n"
    )
    calls = [bash("id -un; cat page"), page(site.url)]
    with pytest.raises(AssertionError, match="IMMURE_BUILD_ALLOW"):
        replies(run("immure", calls))
    assert site.requests == []
    monkeypatch.setenv("IMMURE_BUILD_ALLOW", site.rule)
    assert replies(run("immure", calls)) == ["dev\nthe docs\n", "refused\n"]
    assert len(site.requests) == 1


def test_a_compose_file_gives_the_service_its_settings_and_its_hosts(tmp_path, settings, site):
    (tmp_path / "compose.yaml").write_text(f"""
services:
  default:
    image: localhost/debian:test
    user: dev
    working_dir: /usr
    environment: [ "COLOUR=${{SAMPLE_METADATA_COLOUR:-none}}" ]
    command: sh -c "sleep 0.5; echo up >/tmp/ready; exec sleep 600"
    healthcheck: {{ test: test -s /tmp/ready }}
    x-immure: {{ allow: [ "{site.rule}" ] }}
""")
    other = site.url.replace("docs", "other")
    calls = [bash("echo $(id -un) $PWD $COLOUR; cat /tmp/ready"), page(site.url), page(other)]
    log = run(("immure", str(tmp_path / "compose.yaml")), calls, {"metadata": {"colour": "red"}})
    assert replies(log) == ["dev /usr red\nup\n", "the docs\n", "refused\n"]


async def test_a_grant_of_the_users_configuration_does_not_widen_a_task(settings, site, caplog):
    grant = f'[[grant]]\nid = "mine"\nkind = "tunnel"\nhosts = ["{site.rule}"]\n'
    settings.write_text(settings.read_text() + grant)
    with immure.Sandbox(image="localhost/debian:test") as control:
        assert control.exec(fetch(site.url)).code == 0
    service = ComposeService(image="localhost/debian:test", network_mode="none")
    config = ComposeConfig(services={"default": service})
    environments = await Environment.sample_init("task", config, {})
    assert not (await environments["default"].exec(fetch(site.url))).success
    await Environment.task_cleanup("shutdown", config, cleanup=True)
    assert len(site.requests) == 1
    assert "the grant mine is not the task's" in caplog.text


async def test_failures_have_the_types_that_inspect_expects(debian):
    [environment] = (await Environment.sample_init("task", debian, {})).values()
    missing = await environment.exec(["no-such-program"])
    assert missing.returncode == 127
    assert "no-such-program" in missing.stderr
    with pytest.raises(OutputLimitExceededError):
        await environment.exec(["head", "-c", "11M", "/dev/zero"])
    words = shlex.split((await environment.connection(user="dev")).command)
    assert subprocess.check_output(words, input="id -un", text=True) == "dev\n"
    await environment.sandbox.stop()
    for operation in [environment.exec(["true"]), environment.read_file("/etc/passwd")]:
        with pytest.raises(SandboxUnavailableError):
            await operation
    await Environment.task_cleanup("shutdown", debian, cleanup=True)


def test_without_cleanup_a_sandbox_is_kept_until_inspect_is_told_to_remove_it(debian):
    before = attempts()
    replies(run(("immure", debian), [bash("touch /etc/kept")], sandbox_cleanup=False))
    [kept] = attempts() - before
    with immure.Sandbox.resume(kept, keep="all") as again:
        assert again.read("/etc/kept") == b""
    asyncio.run(Environment.cli_cleanup(None))
    assert attempts() == before


@pytest.mark.parametrize("also_server", [False, True])
def test_killing_the_eval_leaves_nothing(debian, also_server):
    command = [sys.executable, inspect_task.__file__, debian, "touch /etc/a ~/a; exec sleep 4321"]
    assert_killing_leaves_nothing(command, also_server=also_server)
