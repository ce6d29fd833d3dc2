"""The example of the manual, with a server on loopback for the host that it allows."""

import sys
import tempfile
from pathlib import Path

import immure
from support import RESOLVE, Server, fetch

source = "print(6 * 7)"
with tempfile.TemporaryDirectory() as pages, Server(pages) as site:
    Path(pages, "index.html").write_text("the docs")
    with immure.Sandbox(
        image=sys.argv[1], user="root", writable_root=True, allow=[site.rule], policy=RESOLVE
    ) as box:
        box.write("/app/task.py", source)
        result = box.exec(["python3", "/app/task.py"], timeout=60)
        assert (result.code, result.stdout, result.timed_out) == (0, "42\n", False), result
        twin = box.fork()
        assert box.exec(fetch(site.url)).stdout == "the docs\n"
        box.revoke_all()
        assert box.exec(fetch(site.url)).code != 0
    assert twin.read_text("/app/task.py") == source
    assert twin.exec(["id", "-u"]).stdout == "0\n"
    twin.close()
print("the example ran with", immure.__file__)
