import urllib.request
from datetime import timedelta

import immure
from support import RESOLVE, fetch, until


def test_a_grant_is_given_revoked_and_renewed_with_receipts(checkout, site):
    with immure.Sandbox(checkout=checkout, policy=RESOLVE, keep="nothing") as box:
        assert box.exec(fetch(site.url)).code != 0
        [given] = box.grant(allow=[site.rule], expires=timedelta(hours=1), uses=5)
        assert box.exec(fetch(site.url)).stdout == "the docs\n"
        box.revoke(given.id)
        assert box.exec(fetch(site.url)).code != 0
        assert [(one.state, one.used) for one in box.grants()] == [("revoked", 1)]
        box.renew(given.id)
        assert box.exec(fetch(site.url)).code == 0
        box.revoke_all()
        assert box.exec(fetch(site.url)).code != 0
        assert len(site.requests) == 2
        assert sum(bool(one["received"]) and "refusal" not in one for one in box.receipts()) == 2


def test_a_grant_can_be_a_table_of_a_policy(box, site):
    box.grant(grants=[{"id": "db", "kind": "port", "listen": 9000, "to": f"127.0.0.1:{site.port}"}])
    assert box.exec(fetch("http://127.0.0.1:9000/")).stdout == "the docs\n"


def test_a_question_is_denied_or_approved(checkout, site):
    with immure.Sandbox(checkout=checkout, policy=RESOLVE, ask=True, keep="nothing") as box:
        for answer, page in [(box.deny, ""), (box.approve, "the docs\n")]:
            process = box.start(fetch(site.url))
            [question] = until(box.questions)
            assert (question.host, question.port) == ("docs.test", site.port)
            answer(question.id)
            assert process.wait().stdout == page


def test_a_port_is_published_on_loopback(box):
    with box.start(["python3", "-um", "http.server", "-b", "127.0.0.1", "8000"]) as server:
        server.read()
        port = box.publish(8000)
        assert (
            urllib.request.urlopen(f"http://127.0.0.1:{port}/README.md").read() == b"A project.\n"
        )
        assert box.info().ports == {8000: port}
