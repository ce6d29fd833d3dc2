"""Confined sandboxes for coding agents, on Linux and without root.

with immure.Sandbox(image="task.tar", user="root", writable_root=True) as box:
    box.write("/app/task.py", source)
    result = box.exec(["pytest"], timeout=60)
"""

from ._blocking import Process, Sandbox
from ._client import Client
from ._errors import Error
from ._options import Options
from ._processes import AsyncProcess
from ._records import (
    Applied,
    Branched,
    Change,
    Checkpoint,
    Chunk,
    Closed,
    Fetched,
    FileInfo,
    Freed,
    Grant,
    Info,
    Logs,
    Question,
    Result,
    Undone,
)
from ._sandbox import AsyncSandbox

__all__ = [
    "Applied",
    "AsyncProcess",
    "AsyncSandbox",
    "Branched",
    "Change",
    "Checkpoint",
    "Chunk",
    "Client",
    "Closed",
    "Error",
    "Fetched",
    "FileInfo",
    "Freed",
    "Grant",
    "Info",
    "Logs",
    "Options",
    "Process",
    "Question",
    "Result",
    "Sandbox",
    "Undone",
]
