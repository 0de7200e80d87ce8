"""YAML to plain data, remembering the line of every key, and back."""

from __future__ import annotations

import functools
import io
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from vitcheck.errors import SuiteError, describe
from vitcheck.spec.options import WINDOWS_PATH

Key = tuple[str | int, ...]

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000
MAX_DEPTH = 32
MAX_SHOWN = 20
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^{}]*))?\}")
_TAG = "tag:yaml.org,2002:"


@dataclass
class SuiteDocument:
    """A suite's data, and the problems found in it so far."""

    origin: str
    data: Any = None
    lines: dict[Key, int] = field(default_factory=dict)
    problems: dict[str, tuple[int, str]] = field(default_factory=dict)

    def line(self, key: Key) -> int:
        known = (key[:end] for end in range(len(key), -1, -1) if key[:end] in self.lines)
        return self.lines.get(next(known, ()), 0)

    def owner(self, keys: Sequence[Key], *inner: str | int) -> Key:
        """Of mappings that are merged in this order, the one that gives `inner` its value."""
        return next((key for key in reversed(keys) if (*key, *inner) in self.lines), keys[-1])

    def locate(self, key: Key, problem: str) -> str:
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
        place = f"{self.origin}:{self.line(key)}" if self.line(key) else self.origin
        return ": ".join(part for part in (place, name.removeprefix("."), problem) if part)

    def complain(self, key: Key, problem: str) -> None:
        self.problems[self.locate(key, problem)] = self.line(key), problem

    def raise_problems(self) -> None:
        lines = sorted(self.problems, key=lambda line: self.problems[line][0])
        if len(lines) > MAX_SHOWN:
            lines[MAX_SHOWN:] = [f"and {len(lines) - MAX_SHOWN} more"]
        if lines:
            error = SuiteError("\n".join(lines))
            error.problems = tuple(problem for _, problem in self.problems.values())
            raise error


def read(path: Path, *, overridden: Collection[Key] = ()) -> SuiteDocument:
    """Read a suite file. Values at the `overridden` keys are dropped with their variables."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SuiteError(f"{path}: cannot read the suite: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise SuiteError(f"{path}: a suite may have at most 1 MiB; name images by folder or glob")
    document = SuiteDocument(str(path))
    try:
        root = YAML(typ="safe", pure=True).compose(content)
    except MarkedYAMLError as error:
        problem = _syntax(path, error)
        if b"\xc2\xa0" in content:
            problem += ". It holds no-break spaces, as pasted text may; use plain ones"
        raise SuiteError(problem) from error
    except YAMLError as error:
        raise SuiteError(f"{path}: this is not UTF-8 or UTF-16 text; save it as UTF-8") from error
    except RecursionError as error:
        raise SuiteError(f"{path}: nested deeper than the limit of {MAX_DEPTH}") from error
    except Exception as error:  # ruamel lets some slip through, as for "\Uffffffff"
        raise SuiteError(f"{path}: not valid YAML: {describe(error)}") from error
    if root is None:
        raise SuiteError(f"{path}:1: the suite is empty; `vitcheck init` writes a starter")
    document.lines[()] = root.start_mark.line + 1
    document.data = _NodeReader(document, overridden).value(root, ())
    document.raise_problems()
    return document


def dump(data: dict[str, Any]) -> str:
    """Block style, in the order given. It has no anchors, which could clash with a suite's own."""
    writer, text = YAML(pure=True), io.StringIO()
    writer.representer.ignore_aliases = lambda _: True
    writer.width = 4096
    writer.dump(data, text)
    return text.getvalue()


def _syntax(path: Path, error: MarkedYAMLError) -> str:
    problem, context = error.problem or "", error.context or ""
    # An unclosed bracket or quote is noticed later than the line that needs mending.
    opened = error.context_mark and re.search("flow|quoted|simple key", context)
    line = (error.context_mark if opened else error.problem_mark).line + 1
    if "'\\t'" in problem:
        return f"{path}:{line}: YAML does not allow a tab here; use spaces"
    hint = ""
    if "double-quoted" in context:
        hint = f". {WINDOWS_PATH}"
    elif "mapping values" in problem:
        hint = ". Check the indentation, and write a source with no space, as hf:name"
    elif "alias" in problem + context or ("flow" in context and "'{'" in problem):
        hint = ". Quote a value that starts with *, or that holds ${...} inside { } or [ ]"
    return f"{path}:{line}: not valid YAML: {f'{context}, ' if context else ''}{problem}{hint}"


@dataclass
class _NodeReader:
    document: SuiteDocument
    overridden: Collection[Key]
    visited: int = 0

    def count(self, node: Node, key: Key, depth: int) -> None:
        # Long text counts as many values, or an alias to it could be repeated almost for free.
        self.visited += 1 + (len(node.value) // 256 if isinstance(node, ScalarNode) else 0)
        if self.visited > MAX_VALUES or depth > MAX_DEPTH:
            limit = f"{MAX_DEPTH} levels" if depth > MAX_DEPTH else f"{MAX_VALUES:,} values"
            problem = f"with its aliases expanded, the suite passes the limit of {limit}"
            raise SuiteError(self.document.locate(key[:2], problem))

    def value(self, node: Node, key: Key) -> Any:
        self.count(node, key, len(key))
        if isinstance(node, ScalarNode):
            return None if key in self.overridden else self.scalar(node, key)
        children: dict[Any, tuple[Node, Node]] = (
            self.pairs(node, key, len(key))
            if isinstance(node, MappingNode)
            else {index: (item, item) for index, item in enumerate(node.value)}
        )
        values = {}
        for name, (marker, child) in children.items():
            self.document.lines[*key, name] = marker.start_mark.line + 1
            values[name] = self.value(child, (*key, name))
        return values if isinstance(node, MappingNode) else list(values.values())

    def pairs(self, node: Node, key: Key, depth: int) -> dict[str, tuple[Node, Node]]:
        """A mapping's keys and values, with `<<` merged in."""
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for name, child in node.value:
            self.count(name, key, depth)
            where = f"{self.document.origin}:{name.start_mark.line + 1}"
            if not isinstance(name, ScalarNode):
                raise SuiteError(f"{where}: a key must be plain text")
            if name.tag == f"{_TAG}merge":
                for source in child.value if isinstance(child, SequenceNode) else [child]:
                    if not isinstance(source, MappingNode):
                        raise SuiteError(f"{where}: << merges mappings only")
                    merged = self.pairs(source, key, depth + 1) | merged
            elif name.value in own:
                first = own[name.value][0].start_mark.line + 1
                raise SuiteError(
                    f"{where}: duplicate key {name.value!r}, first given on line {first}"
                )
            else:
                own[name.value] = (name, child)
        return merged | own

    def scalar(self, node: ScalarNode, key: Key) -> Any:
        """Text stays text, for the schema to convert: `id: 007` and `revision: 1e50` survive."""
        if not str(node.tag).startswith(_TAG) or "python/" in str(node.tag):
            self.document.complain(key, f"the tag {node.tag} is not supported")
        if node.tag == f"{_TAG}null":
            return None
        if "${" in _VARIABLE.sub("", node.value):
            self.document.complain(key, "write a variable as ${NAME} or ${NAME:-default}")
        text = _VARIABLE.sub(lambda match: self.variable(match, key), node.value)
        # A factory's arguments have no schema, so they keep YAML's own types.
        if key[:1] == ("models",) and key[2:3] == ("args",) and not node.style:
            return _typed(text)
        return text

    def variable(self, match: re.Match[str], key: Key) -> str:
        name, default = match.groups()
        value = os.environ.get(name) or default
        if value is None:
            state = "empty" if name in os.environ else "not set"
            fix = f"set it, or write ${{{name}:-default}}"
            if key[:1] == ("models",) and key[2:] == ("checkpoint",):
                fix = f"set it, or pass --checkpoint {key[1]}=PATH"
            self.document.complain(key, f"the variable {name} is {state}; {fix}")
        return value or ""


@functools.lru_cache(maxsize=1024)
def _typed(text: str) -> Any:
    """A number or a boolean where YAML 1.2 reads one; else the text."""
    yaml = YAML(typ="safe", pure=True)
    tag = yaml.resolver.resolve(ScalarNode, text, (True, False))
    if str(tag).removeprefix(_TAG) in ("int", "float", "bool"):
        with suppress(ValueError):  # ruamel takes `0x_` for a number, and then cannot read it
            return yaml.load(text)
    return text
