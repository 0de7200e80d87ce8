"""What a suite does not check: goldens that nothing uses, and images that are left out."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vitcheck.data import datasets, image_list
from vitcheck.errors import GoldenError
from vitcheck.files.names import shortest
from vitcheck.files.storage import file_digest
from vitcheck.golden import ALL_IMAGES, GoldenStore, manifest
from vitcheck.golden.store import Key
from vitcheck.results import Result
from vitcheck.runner.plan import PlannedCheck, plan
from vitcheck.spec import Suite
from vitcheck.text import counted, listed


@dataclass
class Unchecked:
    """For the report: its notes, the headline's caveats, and the failures of `--strict`."""

    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    failures: list[Result] = field(default_factory=list)

    def add_passed_over(self, suites: list[Suite]) -> None:
        self._add_data_sets([data for suite in suites for data in _data_sets(suite)])
        if files := sorted({path for suite in suites for path in _passed_over(suite)}):
            were = f"{counted(len(files), 'image file')} {'was' if len(files) == 1 else 'were'}"
            self.caveats.append(f"{were} ignored")
            self.notes.append(
                f"{were} ignored, since vitcheck does not read that format "
                f"({listed((path.name for path in files), 3)}). Convert to JPEG or PNG."
            )

    def _add_data_sets(self, found: list[datasets.DataSet]) -> None:
        # A head's task reads one split of what a probe reads whole, and says it more briefly.
        by_length = sorted((data.summary for data in found), key=len)
        fullest = {summary.partition("): ")[0]: summary for summary in by_length}.values()
        self.notes += [line for line in (data.summary for data in found) if line in fullest]
        self.notes += [line for data in found for line in data.remarks]
        if left_out := [each for data in found for each in data.left_out]:
            self.caveats.append(f"it left out {counted(len(set(left_out)), 'image')}")
            self.notes.append(datasets.describe(left_out))
        if unread := [shortest(path) for data in found for path in data.unread]:
            self.caveats.append(f"no labels were read from {listed(unread, 1)}")
            self.notes.append(
                f"No labels were read from {listed(unread, 3)}. If that is a table or a COCO "
                "file, name it in place of its folder."
            )

    def add_unused(self, suite: Suite, *, prune: bool, strict: bool) -> None:
        count = 0
        for model, keys in unused_goldens(suite).items():
            names = listed(("::".join(filter(None, key)) for key in sorted(keys)), 3)
            found = f"{counted(len(keys), 'unused golden')} of {model} ({names})"
            if prune:
                GoldenStore(suite, model).commit(remove=keys)
                self.notes.append(f"Removed {found}.")
                continue
            count += len(keys)
            cure = "if that is intended, `vitcheck record --prune` removes them"
            cure = "their images may be the ignored files" if _passed_over(suite) else cure
            self.notes.append(f"{suite.name} has {found}; {cure}.")
            self.failures += [_failure(suite, model, key) for key in sorted(keys) if strict]
        if count:
            are = f"{counted(count, 'golden')} of {suite.name} {'is' if count == 1 else 'are'}"
            self.caveats.append(f"{are} no longer checked")


def _failure(suite: Suite, model: str, key: Key) -> Result:
    return Result(
        suite=suite.name,
        model=model,
        check=key[0],
        image=key[1] or None,
        kind="golden",
        status="fail",
        reason="unused_golden",
        finding="its golden is no longer checked; with --strict, that is a failure",
    )


def _data_sets(suite: Suite) -> list[datasets.DataSet]:
    """Those of labelled checks, and those of `images:` that no such check has described."""
    firsts = [p for model in suite.models.values() for c in model.checks for p in c.probes[:1]]
    labelled = [p.origin for p in firsts if isinstance(p, datasets.Sample) and p.origin]
    plain = [data for p in firsts if isinstance(p, image_list.ListedProbe) for data in p.data_sets]
    kinds = {data.kind for data in labelled}
    return list(dict.fromkeys([*labelled, *(data for data in plain if data.kind not in kinds)]))


def _passed_over(suite: Suite) -> set[Path]:
    found = {path for data in _data_sets(suite) for path in data.passed_over}
    for model in suite.models.values():
        for check in model.checks:
            for probe in check.probes:
                found.update(probe.passed_over if isinstance(probe, image_list.ListedProbe) else ())
    return found


def renamed(suite: Suite, results: Iterable[Result]) -> str | None:
    """Why a first baseline may not be recorded: it could take the place of a better one unseen."""
    if first := {r.check for r in results if r.kind == "ratchet" and r.reason == "no_golden"}:
        for model, keys in unused_goldens(suite).items():
            if model not in suite.models and first & {check for check, _ in keys}:
                return (
                    f"the baseline of {model} lies unused. If this is that model, rename "
                    f"{shortest(GoldenStore(suite, model).folder)} too; --force starts a new one"
                )
    return None


def unused_goldens(suite: Suite) -> dict[str, set[Key]]:
    """For each model's folder, the entries that the suite no longer asks for, whatever ran."""
    wanted: dict[str, list[PlannedCheck]] = {}
    for item in plan(suite, recording=True):
        if item.check.kind != "absolute":
            wanted.setdefault(item.model.golden_owner, []).append(item)
    unused = {}
    for path in sorted(suite.golden.glob(f"*/{manifest.NAME}")):
        try:
            found = manifest.read(path)
        except GoldenError:
            continue
        goldens = GoldenStore(suite, found.model)
        goldens.manifest = found
        # Another suite may keep its models in the same folder.
        ours = found.suite == suite.name and goldens.folder == path.parent
        if ours and (extra := _unused(goldens, wanted.get(found.model, []))):
            unused[found.model] = extra
    return unused


def _unused(goldens: GoldenStore, items: list[PlannedCheck]) -> set[Key]:
    # Where a check's images are elsewhere, any entry may be theirs.
    unknown = {item.check.name for item in items if item.check.problem}
    named = {(item.check.name, item.key[1] or ALL_IMAGES) for item in items}
    extra = {key for key in goldens.manifest.entries().keys() - named if key[0] not in unknown}
    for item in items:  # a renamed image keeps its golden
        if extra and item.probe:
            with suppress(OSError):
                check, digest = item.check.name, file_digest(item.probe.path)
                extra.discard((check, goldens.recorded_as(check, item.probe.id, digest)))
    return extra
