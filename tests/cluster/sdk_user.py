"""Uses a sandbox on the remote that is its argument, as a user of the Python SDK would."""

import sys

import immure

with immure.Sandbox(remote=sys.argv[1], checkout=".", keep="nothing") as box:
    box.write("data", bytes(range(256)) * 1024)
    assert box.exec(["sh", "-c", "wc -c <data; cat README.md"]).stdout == "262144\nA project.\n"
    assert box.read("data") == bytes(range(256)) * 1024
    assert [change.path for change in box.diff()] == ["data"]
    print(box.evidence()["allocation"]["node"])
