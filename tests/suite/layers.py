#!/usr/bin/env python3
"""Checks the imports of a Rust source tree against the layers in docs/architecture.md.

usage: layers.py SRC ARCHITECTURE.md

It fails on an import of a higher layer, on a circle of files, and on a read of the process's
environment below the front ends. An import counts for the file that defines the item.
"""

import re
import sys
from pathlib import Path

NOT_CODE = re.compile(
    r"""//[^\n]*|r(#+)".*?"\1|r"[^"]*"|'(?:\\.|[^'\\])'|"(?:\\.|[^"\\])*\"""", re.DOTALL
)
USE = re.compile(r"(pub(?:\([^)]*\))?\s+)?\buse\s+([^;<]+);")
PATH = re.compile(r"(?<![\w:])[a-z_]\w*(?:::\w+)+")
AMBIENT = re.compile(r"\benv::(vars?(_os)?|current_dir|home_dir)\b|\bContext::of_process\b")
# The front ends, the file that reads for them, and the switches that only tests can build.
MAY_READ_ENVIRONMENT = (
    "api",
    "cli",
    "proof",
    "base::context",
    "engine::weaken",
    "workspace::apply::fault",
)
# Folders of one layer that may not import each other either.
INDEPENDENT = {"relay", "workspace", "toolroot"}


def expand(tree):
    """Yields each path of a `use` tree, with the name that it brings in."""
    head, brace, rest = tree.strip().partition("{")
    if not brace:
        path, _, alias = head.partition(" as ")
        names = [name.strip() for name in path.split("::")]
        names = names[:-1] if names[-1] == "self" else names
        yield names, alias.strip() or names[-1]
        return
    depth, item = 0, ""
    for char in rest[: rest.rindex("}")] + ",":
        depth += (char == "{") - (char == "}")
        if char != "," or depth:
            item += char
        elif item.strip():
            yield from expand(head + item.strip())
            item = ""


class Tree:
    def __init__(self, src):
        self.code, self.uses = {}, {}
        for file in sorted(src.rglob("*.rs")):
            module = tuple(
                part for part in file.relative_to(src).with_suffix("").parts if part != "mod"
            )
            # All of init but these three files is a program of its own.
            is_program = module[0] == "init" and module not in [
                ("init",),
                ("init", "accounts"),
                ("init", "wire"),
            ]
            if "tests" in module or is_program or module in [("main",), ("lib",)]:
                continue
            code = NOT_CODE.sub("", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
            self.code[module] = USE.sub("", code)
            self.uses[module] = [
                (bool(public), path, name)
                for public, tree in USE.findall(code)
                for path, name in expand(tree)
            ]

    def resolve(self, module, path, seen=()):
        """The module that defines what `path` names in `module`, or None if it is not ours."""
        if path and path[0] == "crate":
            return self.resolve((), path[1:], seen)
        if path and path[0] in ("self", "super"):
            return self.resolve(
                module[:-1] if path[0] == "super" else module, path[1:] or ["*"], seen
            )
        if path and (*module, path[0]) in self.code:
            inner = (*module, path[0])
            return self.resolve(inner, path[1:], seen) or inner
        for _, target, name in self.uses.get(module, []):
            if path and name == path[0] and (module, name) not in seen:
                return self.resolve(module, target + path[1:], (*seen, (module, name)))
        return module if seen or path else None

    def imports(self, module):
        is_local = {"crate", "self", "super"} | {name for _, _, name in self.uses[module]}
        paths = [path.split("::") for path in PATH.findall(self.code[module])]
        for public, path, name in self.uses[module]:
            # Naming a module, or only passing an item on, uses nothing.
            is_used = (
                re.search(rf"\b{re.escape(name)}\b(?!::)", self.code[module]) or name[0].isupper()
            )
            if is_used and (not public or re.search(rf"\b{re.escape(name)}\b", self.code[module])):
                paths.append(path)
        ours = [path for path in paths if path[0] in is_local or (*module, path[0]) in self.code]
        found = {self.resolve(module, path) for path in ours}
        return {other for other in found if other in self.code and other != module}


def circles(graph):
    def reach(start):
        seen, pending = set(), list(graph[start])
        while pending:
            module = pending.pop()
            if module not in seen:
                seen.add(module)
                pending += graph[module]
        return seen

    reached = {module: reach(module) for module in graph}
    groups = {
        frozenset(other for other in found if module in reached[other])
        for module, found in reached.items()
    }
    return sorted(sorted(group) for group in groups if group)


def problems(src, architecture):
    rows = [
        re.findall(r"`(\w+)/`", line.split("|")[1])
        for line in architecture.splitlines()
        if line.startswith("| `")
    ]
    layer = {folder: number for number, row in enumerate(filter(None, rows)) for folder in row}
    tree, name = Tree(src), "::".join
    graph = {module: tree.imports(module) for module in tree.code}
    for module, imports in graph.items():
        if module[0] not in layer:
            yield f"{name(module)} is in no layer"
            continue
        for other in sorted(imports):
            is_sibling = module[0] != other[0] and {module[0], other[0]} <= INDEPENDENT
            if is_sibling or layer.get(other[0], 0) > layer[module[0]]:
                yield f"{name(module)} imports {name(other)}, against the layers"
        if AMBIENT.search(tree.code[module]) and not name(module).startswith(MAY_READ_ENVIRONMENT):
            yield f"{name(module)} reads the process's environment"
    for group in circles(graph):
        edges = [
            f"  {name(one)} -> {', '.join(name(to) for to in group if to in graph[one])}"
            for one in group
        ]
        yield "\n".join(["these import each other in a circle:", *edges])


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]), Path(sys.argv[2]).read_text())) or None)
