"""The goldens that a suite no longer uses."""

from __future__ import annotations

from vitcheck.core.spec import Suite
from vitcheck.core.text import counted, listed
from vitcheck.errors import GoldenError
from vitcheck.golden import ALL_IMAGES, GoldenStore, manifest
from vitcheck.runner.plan import plan


def unused_goldens(suite: Suite) -> dict[str, set[tuple[str, str]]]:
    """For each model's folder, the entries that the suite no longer asks for, whatever ran."""
    wanted: dict[str, set[tuple[str, str]]] = {}
    unknown = set()
    for item in plan(suite, recording=True):
        if item.check.problem:  # its images are elsewhere, so any entry may be theirs
            unknown.add((item.model.golden_owner, item.check.name))
        wanted.setdefault(item.model.golden_owner, set()).add(
            (item.check.name, item.key[1] or ALL_IMAGES)
        )
    unused = {}
    for path in sorted(suite.golden.glob(f"*/{manifest.NAME}")):
        try:
            found = manifest.read(path)
        except GoldenError:
            continue
        # Another suite may keep its models in the same folder.
        if found.suite == suite.name and GoldenStore(suite, found.model).folder == path.parent:
            extra = {
                key
                for key in found.entries().keys() - wanted.get(found.model, set())
                if (found.model, key[0]) not in unknown
            }
            if extra:
                unused[found.model] = extra
    return unused


def report_or_prune(suite: Suite, *, prune: bool) -> list[str]:
    """A note for each model that has unused goldens, which `prune` removes."""
    notes = []
    for model, keys in unused_goldens(suite).items():
        names = listed(("::".join(filter(None, key)) for key in sorted(keys)), 3)
        found = f"{counted(len(keys), 'unused golden')} of {model} ({names})"
        if prune:
            GoldenStore(suite, model).commit(remove=keys)
        cure = "`vitcheck record --prune` removes them"
        notes.append(f"Removed {found}." if prune else f"{suite.name} has {found}; {cure}.")
    return notes
