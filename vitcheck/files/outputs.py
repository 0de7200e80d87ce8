"""The files that a user asks for. Each may replace only an earlier output of its own kind."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from vitcheck.errors import UsageError
from vitcheck.files import storage

PNG_SOFTWARE = "vitcheck"
_SUITE_HEADER = (
    "# Written by `vitcheck grade`. `vitcheck run` on this file gives the same verdict.\n"
)
_HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class OutputKind:
    name: str
    recognises: Callable[[Path, Collection[Path]], bool]
    """Whether vitcheck wrote this file. It is also given the histories that the command names."""
    objection: str = "is not one that vitcheck wrote"
    appends: bool = False


def _head(path: Path) -> str:
    """With LF line ends and no BOM, since git or an editor may have saved the file again."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_HEAD_BYTES)


def _begins(pattern: str) -> Callable[[Path, Collection[Path]], bool]:
    return lambda path, _: bool(re.match(pattern, _head(path)))


def _is_history(path: Path, _: Collection[Path]) -> bool:
    """It has a whole entry, or only lines that a killed writer cut short."""
    lines = _head(path).split("\n")
    keys = '"time":', '"suite":', '"model":', '"verdict":'
    return any(line[:1] == "{" and all(key in line for key in keys) for line in lines) or all(
        '{"time":"'.startswith(line[:9]) and not line.rstrip().endswith("}") for line in lines
    )


def _is_picture(path: Path, _: Collection[Path]) -> bool:
    from PIL import Image, ImageChops

    with suppress(Exception), Image.open(path, formats=["PNG"]) as image:
        if "Software" in image.info or image.mode != "RGB":
            return image.info.get("Software") == PNG_SOFTWARE
        # Releases up to 0.2.0 left no mark. Their page has a wide white margin, and its first
        # line is in the colour #5a6472, which anti-aliasing blends with white.
        ink = ImageChops.invert(image)
        left, top, right, _bottom = ink.getbbox() or (0, 0, 0, 0)
        red, green, blue = (b.getextrema()[1] for b in ink.crop((0, top, right, top + 10)).split())
        off_colour = max(abs(green - red * 155 / 165), abs(blue - red * 141 / 165))  # type: ignore[operator]
        return 36 <= left < top < 72 and 100 < red <= 165 and off_colour < 1.5  # type: ignore[operator]
    return False


def sealed_suite(body: str) -> str:
    """A saved suite's text, with the checksum that shows whether it has been edited."""
    digest = hashlib.sha256(body.encode()).hexdigest()[:12]
    promise = f"# Once you edit it, `grade` will not overwrite it. Checksum: {digest}\n"
    return f"{_SUITE_HEADER}{promise}{body}"


def _is_saved_suite(path: Path, _: Collection[Path]) -> bool:
    text = _head(path)
    return text == sealed_suite(text.split("\n", 2)[-1])


def watch_log(name: str) -> Path:
    """A history in the cache, of checkpoints that a watcher has judged."""
    return storage.cache_folder() / "watch" / f"{name}.jsonl"


def _is_kept_checkpoint(path: Path, histories: Collection[Path]) -> bool:
    """A copy can bear no mark, so a history must show that a watcher judged its original."""
    digest = storage.file_digest(path)
    for history in filter(Path.is_file, (*histories, *watch_log("any").parent.glob("*.jsonl"))):
        for line in history.read_text("utf-8-sig", errors="replace").split("\n"):
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line) if digest in line else {}
                copied = entry["watch"] and entry["checkpoint_sha256"] == digest
                if copied and Path(entry["checkpoint"]).resolve() != path.resolve():
                    return True
    return False


REPORTS = {
    "json": OutputKind(
        "JSON report", _begins(r'\{\s*"schema":\s*\d+,\s*"summary":\s*\{[^}]*"exit_code"')
    ),
    "junit": OutputKind("JUnit report", _begins(r'<\?xml [^>]*>\s*<testsuites name="vitcheck"')),
    "markdown": OutputKind("Markdown report", _begins(r"## \W+ vitcheck [a-z]+: ")),
    "html": OutputKind(
        "HTML page",
        _begins(
            r'\s*<!DOCTYPE html>\n<html lang="en">\n<head>\n(<meta .*\n){2}<meta .*'
            r"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src "
            r"'unsafe-inline'\">\n<link rel=\"icon\" href=\"data:,\">\n<title>"
        ),
    ),
}
PICTURE = OutputKind("picture", _is_picture)
HISTORY = OutputKind("history", _is_history, appends=True)
EVENTS = OutputKind("TensorBoard log", _begins(r"(?s).{,40}brain\.Event:2"), appends=True)
EVENTS_FOLDER = OutputKind("TensorBoard folder", lambda *_: False, "is not a folder")
SAVED_SUITE = OutputKind("suite", _is_saved_suite, "is not as `grade` saved it")
STARTER_SUITE = OutputKind("suite", lambda *_: False, "may be your own work")
BEST_CHECKPOINT = OutputKind(
    "best checkpoint", _is_kept_checkpoint, "is not a copy that a watcher is known to have kept"
)


def _standard_stream(path: Path) -> int | None:
    """1 or 2 for a name such as /dev/stdout, which leads to a file once the shell redirects it."""
    for descriptor in (1, 2):
        with suppress(OSError):
            is_alias = path.absolute().is_relative_to("/dev") or path.is_symlink()
            if is_alias and os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def holds_data(path: Path) -> bool:
    """False for what is absent or empty, and for a device, a pipe or this process's own output."""
    return os.path.isfile(path) and path.stat().st_size > 0 and not _standard_stream(path)  # noqa: PTH113


def verify(kind: OutputKind, path: Path, histories: Collection[Path] = ()) -> None:
    """Raise `UsageError` if writing to `path` would cost the user a file."""
    try:
        if path.is_dir() and kind is not EVENTS_FOLDER:
            problem = "is a folder"
        elif (holds_data(path) and not kind.recognises(path, histories)) or (
            kind is EVENTS_FOLDER and path.is_file()
        ):
            problem = f"exists already and {kind.objection}, so it is left as it is"
        else:
            return
    except OSError as error:
        raise storage.WriteError(f"the {kind.name}", path, error) from error
    raise UsageError(f"Cannot write the {kind.name} to {path}: it {problem}. Name another file.")


def same_file(one: Path, other: Path) -> bool:
    """By any name or link, whether or not it exists yet. Several outputs may share a stream."""
    try:
        return one.samefile(other) and one.is_file() and not _standard_stream(one)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def claim(flags: Mapping[str, tuple[OutputKind, Path]], inputs: Collection[Path] = ()) -> None:
    """Verify all of a command's outputs, before any work.

    Only then are earlier reports removed, so that a run that dies leaves none to pass for its own.
    """
    for (flag, (kind, path)), (other, (other_kind, other_path)) in combinations(flags.items(), 2):
        if kind is not other_kind and same_file(path, other_path):
            raise UsageError(f"{flag} and {other} both name {path}. Give each a file of its own.")
    histories = [path for kind, path in flags.values() if kind is HISTORY]
    for flag, (kind, path) in flags.items():
        if any(same_file(path, each) for each in inputs):
            raise UsageError(f"{flag}: this command reads {path}. Name another file.")
        try:
            verify(kind, path, histories)
        except UsageError as error:
            raise UsageError(f"{flag}: {error}") from error
    for kind, path in flags.values():
        if kind in REPORTS.values() and holds_data(path):
            storage.discard(path)


def write(kind: OutputKind, path: Path, content: bytes, *, separator: bytes = b"") -> None:
    """It verifies again, since the file may have appeared while the command worked."""
    verify(kind, path)
    try:
        if descriptor := _standard_stream(path):  # opening it again would truncate a log
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(content)
        elif kind.appends and (path.is_file() or not path.exists()):
            storage.append(path, content, separator=separator)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise storage.WriteError(f"the {kind.name}", path, error) from error
