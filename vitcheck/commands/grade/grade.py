"""`grade`: how good a distilled checkpoint is, and whether to ship it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from vitcheck.commands import scorer
from vitcheck.commands.grade import arguments, labels, saved_suite
from vitcheck.commands.grade.arguments import Entry, GivenModel
from vitcheck.commands.scorer import Conditions
from vitcheck.data import SAMPLE_SIZE, datasets
from vitcheck.data.images import SAMPLES
from vitcheck.errors import SuiteError, UsageError
from vitcheck.results import Report
from vitcheck.spec import StrPath
from vitcheck.suite import make_suite


@datasets.reading_once()
def grade(
    models: StrPath | Sequence[StrPath],
    *,
    images: StrPath | None = None,
    teacher: str | None = None,
    train: StrPath | None = None,
    label: str | None = None,
    by: str | None = None,
    max_images: int = SAMPLE_SIZE,
    baselines: Sequence[str] = (),
    start: str | None = None,
    finetune: bool = False,
    finetune_steps: int | None = None,
    ignore_index: int | None = None,
    size: int | str | Sequence[int] | None = None,
    save_suite: StrPath | None = None,
    **conditions: Unpack[Conditions],
) -> Report:
    """Score students against their teacher. The report's `scorecard` has a row for each model.

    A model is `SOURCE`, `SOURCE=CHECKPOINT` (or a glob of them), or a lightly-train output folder,
    which also gives the teacher, the starting weights and the size. Without `images`, it uses
    built-in ones.
    """
    texts = [models] if isinstance(models, str | os.PathLike) else models
    data = labels.request(images, train, label, by, max_images, ignore_index)
    photos, labelled = labels.image_keys(data) if data else ([*SAMPLES], {})
    if finetune := finetune or finetune_steps is not None:
        labelled = labels.with_finetuning(labelled, finetune_steps)
    given = {
        name: model for text in texts for name, model in arguments.read_models(str(text)).items()
    }
    entries: dict[str, Entry] = {}
    entries["teacher"] = _teacher(teacher, list(given.values())) | {"reference": True}

    def add(name: str, entry: Entry) -> str:
        while name in entries:
            name += " (again)"
        entries[name] = entry
        return name

    series: dict[str, str] = {}
    earlier: list[str] = []
    starts: list[tuple[Entry, list[str]]] = []
    for text, model in given.items():
        prefix = f"{text}: " if len(given) > 1 and len(model.entries) > 1 else ""
        is_run = Path(text.rpartition("=")[2]).is_dir() or Path(text).is_dir()
        chosen = [*model.entries.items()]
        if finetune and is_run and len(chosen) > 1:
            chosen = chosen[-1:]
            model.notes.append(f"--finetune takes only the last weights of {text}, {chosen[0][0]}.")
        names = [add(prefix + name, entry) for name, entry in chosen]
        earlier += names[:-1] if is_run else []
        series |= dict.fromkeys(names, model.series)
        if first := arguments.entry_of(start) if start else model.start:
            if sharing := next((students for known, students in starts if known == first), None):
                sharing.extend(names)
            else:
                starts.append((first, names))
    for first, names in starts:
        title = f"starting weights of {names[0]}" if len(starts) > 1 else "starting weights"
        # Published weights that a run started from may be out of reach here.
        name = add(title, first | {"reference": True} | ({} if start else {"optional": True}))
        for student in names:
            entries[student] = entries[student] | {"started_from": name}
    saved = list(entries)  # the other rows never set the verdict
    compared = [add(text, arguments.entry_of(text) | {"reference": True}) for text in baselines]
    # These see whole images, so the other checks share that pass.
    if labelled.keys() & {"segmentation", "detection"}:
        entries |= {
            name: each | {"preprocess": {**each.get("preprocess", {}), "fit": "squash"}}
            for name, each in entries.items()
        }
    size = size or next((model.size for model in given.values() if model.size), None)
    keys: dict[str, Any] = {"name": "grade", "images": photos} | ({"size": size} if size else {})
    if save_suite:
        saved_suite.verify(Path(save_suite))
    # A verdict on the user's images must not rest on others.
    taught = {"model": "teacher", **({"top_up": False} if images else {})}
    keys["checks"] = {"health": {}, "teacher": taught} | labelled
    try:
        suite = make_suite(keys | {"models": entries})
    except SuiteError as error:  # the user wrote no suite, so its keys would only confuse
        raise UsageError("\n".join(dict.fromkeys(error.problems))) from error
    students = [replace(suite.models[name], checkpoint_of=of) for name, of in series.items()]
    others = [suite.models[name] for name in compared]
    report = scorer.score("grade", suite, students, others, earlier=earlier, **conditions)
    trained_on = [path for model in given.values() for path in model.trained_on]
    report = labels.with_findings(report, data, trained_on)
    if save_suite:
        for info in report.models:
            if info.name in saved and any(note.reason == "own_size" for note in info.note_details):
                entries[info.name] |= {"size": [info.size, info.width or info.size]}
        saved_suite.save(keys | {"models": {n: entries[n] for n in saved}}, Path(save_suite))
    notes = [note for model in given.values() for note in model.notes]
    notes += [model.start_note for model in given.values() if model.start_note and not start]
    return report.model_copy(update={"notes": (*report.notes, *notes)})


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
