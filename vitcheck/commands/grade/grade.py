"""`grade`: how good a distilled checkpoint is, and whether to ship it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from vitcheck.commands.grade import arguments, saved_suite
from vitcheck.commands.grade.arguments import Entry, GivenModel
from vitcheck.commands.grade.conclusion import conclude
from vitcheck.commands.grade.scorecard import Conditions, Role, ScoredModels, with_labels_if_usable
from vitcheck.core.spec import StrPath
from vitcheck.errors import SuiteError, UsageError
from vitcheck.results import Report
from vitcheck.suite import make_suite


def grade(
    models: StrPath | Sequence[StrPath],
    *,
    images: StrPath,
    teacher: str | None = None,
    train: StrPath | None = None,
    baselines: Sequence[str] = (),
    start: str | None = None,
    ignore_index: int | None = None,
    size: int | str | Sequence[int] | None = None,
    save_suite: StrPath | None = None,
    **conditions: Unpack[Conditions],
) -> Report:
    """Score students against their teacher. The report's `scorecard` has a row for each model.

    A model is `SOURCE`, `SOURCE=CHECKPOINT` (or a glob of them), or a lightly-train output folder,
    which also gives the teacher, the starting weights and the size.
    """
    texts = [models] if isinstance(models, str | os.PathLike) else models
    photos, labelled = arguments.image_keys(images, train, ignore_index, retention=True)
    given = {
        name: model for text in texts for name, model in arguments.read_models(str(text)).items()
    }
    entries: dict[str, Entry] = {
        "teacher": _teacher(teacher, list(given.values())) | {"reference": True}
    }
    roles: dict[str, Role] = {"teacher": "teacher"}

    def add(name: str, entry: Entry, role: Role) -> str:
        while name in entries:
            name += " (again)"
        entries[name], roles[name] = entry, role
        return name

    series: dict[str, str] = {}
    starts: list[tuple[Entry, list[str]]] = []
    for text, model in given.items():
        prefix = f"{text}: " * (len(given) > 1 and len(model.entries) > 1)
        names = [add(prefix + name, entry, "student") for name, entry in model.entries.items()]
        series |= dict.fromkeys(names, model.series)
        if first := arguments.entry_of(start) if start else model.start:
            if sharing := next((students for known, students in starts if known == first), None):
                sharing.extend(names)
            else:
                starts.append((first, names))
    for first, names in starts:
        title = "starting weights" + f" of {names[0]}" * (len(starts) > 1)
        # Published weights that a run started from may be out of reach here.
        name = add(
            title, first | {"reference": True} | ({} if start else {"optional": True}), "baseline"
        )
        for student in names:
            entries[student] = entries[student] | {"started_from": name}

    if "segmentation" in labelled:  # it sees whole images, so the other checks share that pass
        entries |= {
            name: entry | {"preprocess": {"fit": "squash"}} for name, entry in entries.items()
        }
    size = size or next((model.size for model in given.values() if model.size), None)
    checks = {"health": {}, "teacher": {"model": "teacher"}}
    data: dict[str, Any] = {
        "name": "grade",
        "images": photos,
        "checks": checks,
        "models": dict(entries),
    }
    data |= {"size": size} if size else {}

    # The rows below never set the verdict, so the saved suite leaves them out.
    student = next(name for name, role in roles.items() if role == "student")
    unsaved = [
        add(text, arguments.entry_of(text) | {"reference": True}, "baseline") for text in baselines
    ]
    if not entries[student]["source"].startswith("onnx:"):
        unsaved.append(
            add(
                "untrained",
                entries[student] | {"reference": True, "started_from": None},
                "untrained",
            )
        )
    if save_suite:
        saved_suite.verify(Path(save_suite))

    def score(labels: bool) -> ScoredModels:
        data["checks"] = checks | labelled if labels else checks
        suite = make_suite(data | {"models": entries})
        scoring = tuple(c for c in suite.models[student].checks if c.implementation.ranks_by)
        changed = {name: replace(suite.models[name], checks=scoring) for name in unsaved}
        changed |= {n: replace(suite.models[n], checkpoint_of=of) for n, of in series.items()}
        return ScoredModels.run(
            replace(suite, models={**suite.models, **changed}), roles, **conditions
        )

    try:
        guessed = "knn" in labelled and not train
        scored = with_labels_if_usable(score, labelled) if guessed else score(True)
    except SuiteError as error:  # the user wrote no suite, so its keys would only confuse
        raise UsageError("\n".join(dict.fromkeys(error.problems))) from error
    if save_suite:
        for name in scored.profiler.own_sizes.keys() & data["models"].keys():
            data["models"][name] = data["models"][name] | {"size": scored.profiler.own_sizes[name]}
        saved_suite.save(data, Path(save_suite))
    notes = [] if start else [note for model in given.values() for note in model.notes]
    return scored.to_report("grade", conclude(scored), ranked=False, notes=notes)


def _teacher(text: str | None, given: Sequence[GivenModel]) -> Entry:
    if text:
        return arguments.entry_of(text)
    recorded = [model.teacher for model in given if model.teacher]
    if not recorded:
        raise UsageError(
            "the teacher is not known. Name it, as in --teacher hf:facebook/dinov2-small"
        )
    if any(teacher != recorded[0] for teacher in recorded):
        raise UsageError(
            "these runs had different teachers. Name the one to grade against with --teacher"
        )
    if (file := recorded[0].get("checkpoint")) and not Path(file).exists():
        raise UsageError(
            f"the teacher's weights were in {file}, which is gone. Name the teacher with --teacher"
        )
    return recorded[0]
