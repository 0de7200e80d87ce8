"""`--history`: one JSON line for each model of each run."""

from __future__ import annotations

import hashlib
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from vitcheck.core import storage
from vitcheck.errors import UsageError
from vitcheck.reports import summary
from vitcheck.results import SCORES, HistoryEntry, ModelInfo, Report, Result, Score

_NAMES = {source: name for name, source in SCORES.items()}
_ALSO = {
    "teacher": ("content_cka",),
    "quality": ("place_match", "image_match"),
    "health": ("effective_rank",),
}
"""Followed besides a scorecard's scores, as `<check>.<metric>`."""


def entries(report: Report) -> list[HistoryEntry]:
    """One for each model that was checked, or that should have been."""
    infos = {(info.suite, info.name): info for info in report.models}
    now, commit = datetime.now(UTC).isoformat(timespec="seconds"), _git_commit()
    return [
        _entry(results, infos.get(key), time=now, commit=commit)
        for key, results in summary.by(report.results, lambda r: (r.suite, r.model)).items()
        if any(result.status != "skip" for result in results)
    ]


def _entry(
    results: Sequence[Result], info: ModelInfo | None, *, time: str, commit: str | None
) -> HistoryEntry:
    scores, baseline = {}, {}
    for result in results:
        for metric in result.metrics:
            also = f"{result.check}.{metric}" * (metric in _ALSO.get(result.check, ()))
            if (name := _NAMES.get((result.check, metric), also)) and (
                score := Score.of(result, metric)
            ):
                scores[name] = score
                if (change := result.metrics.get(f"{metric}_change")) is not None:
                    baseline[name] = score.value - change
    worst = min(results, key=lambda result: summary.GRAVEST_FIRST.index(result.status))
    collapsed = next((r for r in results if r.reason in ("collapse", "not_finite")), None)
    return HistoryEntry(
        time=time,
        commit=commit,
        suite=worst.suite,
        model=(info.checkpoint_of if info else None) or worst.model,
        verdict="pass" if worst.ok else "error" if worst.status == "error" else "fail",
        problem=None if worst.ok else f"{worst.check}: {worst.finding}",
        caveat="; ".join(r.caveat for r in results if r.caveat and r.ok) or None,
        scores=scores,
        baseline=baseline,
        collapse=" ".join(collapsed.causes) or collapsed.finding if collapsed else None,
        untrained=any(r.metrics.get("untrained_blocks") for r in results)
        and not any(r.metrics.get("non_finite_images") for r in results),
        checkpoint=info.checkpoint if info else None,
        checkpoint_sha256=sha256(Path(info.checkpoint)) if info and info.checkpoint else None,
        step=info.step if info else None,
        images_sha256=info.images_sha256 if info else None,
        teacher_sha256=info.teacher_sha256 if info else None,
    )


def sha256(path: Path) -> str | None:
    """Of a file, as `sha256sum` gives it; of a folder, over its files. None if it is gone."""
    with suppress(OSError):
        if path.is_dir():
            parts = (sha256(file) or "" for file in sorted(path.rglob("*")) if file.is_file())
            return hashlib.sha256("".join(parts).encode()).hexdigest()
        return storage.file_digest(path)
    return None


def _git_commit() -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(
            ["git", "rev-parse", "HEAD"], text=True, stderr=subprocess.DEVNULL
        ).strip()
    return None


def append(path: Path, new: Iterable[HistoryEntry]) -> None:
    """In one write, under a lock, and on a line of its own even after a writer that was killed."""
    from filelock import FileLock

    lines = "".join(f"{entry.model_dump_json()}\n" for entry in new).encode()
    lock = storage.lock_file(path)
    try:
        for folder in (path.parent, lock.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with FileLock(lock), path.open("a+b", buffering=0) as file:
            file.seek(max(file.tell() - 1, 0))
            file.write(b"\n" * (file.read(1) not in (b"", b"\n")) + lines)
    except OSError as error:
        raise UsageError(f"Cannot write the history to {path}: {error.strerror}.") from error


def read(path: Path) -> list[HistoryEntry]:
    """Every whole line. A file that holds something else is refused, so that it is not spoilt."""
    try:
        lines = path.read_text("utf-8-sig", errors="replace").split("\n") if path.exists() else []
    except OSError as error:
        raise UsageError(f"Cannot read the history {path}: {error.strerror}.") from error
    found = []
    for line in lines:
        with suppress(ValidationError):
            found.append(HistoryEntry.model_validate_json(line))
    if not found and not all('{"time":'.startswith(line.strip()[:8]) for line in lines):
        raise UsageError(f"{path} is not a history that vitcheck wrote; name another file.")
    return found
