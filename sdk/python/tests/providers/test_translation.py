"""What a task's settings become. Nothing here starts a sandbox."""

import pytest

import immure
from immure._compose import interpolate, translate
from immure._tasks import rules


def options(defined=None, **service):
    compose = {"services": {"default": {"image": "base", **service}}, "networks": defined}
    return translate(compose, "/task").options


def test_hosts_become_rules_and_loopback_stays_the_tasks_own():
    hosts = ["Docs.test", "*.cdn.test", "localhost.", "a.localhost", "127.0.0.2", "::ffff:7f00:1"]
    assert rules(hosts) == ["docs.test:*", "*.cdn.test:*"]


@pytest.mark.parametrize("address", ["10.1.2.3", "0.0.0.0", "fe80::1", "::ffff:a01:203", "ff02::1"])
def test_a_task_cannot_name_a_private_address(address):
    with pytest.raises(PermissionError, match="not a public address"):
        rules([address])


def test_a_compose_file_gets_the_network_that_it_states(caplog):
    assert options(network_mode="none")["allow"] == []
    assert options({"default": {"internal": True}})["allow"] == []
    assert options({"inner": {"internal": True}}, networks=["inner"])["allow"] == []
    assert not caplog.text
    assert options()["allow"] == ["*:*"]
    assert "reaches any public host" in caplog.text


@pytest.mark.parametrize(
    ("service", "named"),
    [
        ({"network_mode": "host"}, "network_mode: host"),
        ({"network_mode": "none", "x-immure": {"allow": ["docs.test"]}}, "x-immure.allow"),
        ({"x-immure": {"alow": ["docs.test"]}}, "`alow`"),
        ({"defined": {"default": {"external": True}}}, "a network"),
        ({"privileged": True, "volumes": ["a:/a"]}, "`privileged`, `volumes`"),
        ({"build": {"ssh": ["default"]}}, "`ssh`"),
        ({"deploy": {"resources": {"reservations": {"devices": [{"count": 1}]}}}}, "`devices`"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(service, named):
    with pytest.raises(immure.Error) as caught:
        options(**service)
    assert (caught.value.kind, named in caught.value.cause) == ("unsupported", True)


def test_a_second_service_is_refused():
    with pytest.raises(immure.Error, match="2 services"):
        translate({"services": {"a": {"image": "a"}, "b": {"image": "b"}}}, "/task")


def test_builds_limits_and_ports_are_carried_over():
    given = options(
        network_mode="none",
        build={"context": "env", "dockerfile": "own", "args": ["A=b"]},
        mem_limit="512m",
        deploy={"resources": {"limits": {"cpus": "0.5"}}},
        ports=[80, "127.0.0.1:8080:81"],
    )
    assert (given["image"], given["limits"]) == ("/task/env/own", {"memory": "512m", "cpus": 0.5})
    assert given["policy"] == {
        "build": {"context": "/task/env", "args": {"A": "b"}, "target": None},
        "publish": ["0:80", "8080:81"],
    }


def test_variables_are_replaced_as_compose_does():
    text = "$A ${A} $$A ${E:-d} <${E-d}> ${U-d} <$U> ${A:+p} <${E:+p}>"
    assert interpolate({"k": [text, 1]}, {"A": "a", "E": ""}) == {"k": ["a a $A d <> d <> p <>", 1]}
    with pytest.raises(ValueError, match="why"):
        interpolate("${U:?why}", {})
