"""`grade`: how good a distilled checkpoint is, and whether to ship it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from vitcheck.commands import scorer
from vitcheck.commands.grade import arguments, labels, saved_suite, whole_models
from vitcheck.commands.grade.arguments import GivenModel
from vitcheck.commands.grade.lineup import Lineup
from vitcheck.commands.grade.whole_models import Choice
from vitcheck.commands.scorer import Conditions
from vitcheck.data import SAMPLE_SIZE, datasets
from vitcheck.data.datasets import Request
from vitcheck.data.images import SAMPLES
from vitcheck.errors import UsageError
from vitcheck.results import Report
from vitcheck.runner.heads import head_of
from vitcheck.spec import ModelSpec, Shape, StrPath
from vitcheck.spec.options import ImageEntry
from vitcheck.spec.recipe import size_text


@datasets.reading_once()
def grade(
    models: StrPath | Sequence[StrPath],
    *,
    images: StrPath | None = None,
    teacher: str | None = None,
    train: StrPath | None = None,
    label: str | None = None,
    by: str | None = None,
    max_images: int | None = None,
    baselines: Sequence[str] = (),
    start: str | None = None,
    finetune: bool = False,
    finetune_steps: int | None = None,
    ignore_index: int | None = None,
    size: int | str | Sequence[int] | None = None,
    save_suite: StrPath | None = None,
    confidence: float | None = None,
    **conditions: Unpack[Conditions],
) -> Report:
    """Score students against their teacher, or whole models by their own predictions.

    A model is `SOURCE`, `SOURCE=CHECKPOINT` (or a glob of them), or a lightly-train output folder,
    which also gives the teacher, the starting weights and the size. Without `images`, it uses
    built-in ones.
    """
    if save_suite:
        saved_suite.verify(Path(save_suite))
    texts = [models] if isinstance(models, str | os.PathLike) else models
    data = labels.request(images, train, label, by, max_images, ignore_index)
    finetune = finetune or finetune_steps is not None
    if not (teacher or finetune or start) and (whole := _whole_models(texts, data)):
        shape = arguments.shape_of(size)
        lineup, students = _as_whole(*whole, shape, confidence)
        others = [_baseline(lineup, text, shape) for text in baselines]
        report = scorer.score("grade", lineup.suite, students, others, **conditions)
        if save_suite:
            saved_suite.save(lineup, students, report.models, Path(save_suite))
        return report
    given = {
        name: model for text in texts for name, model in arguments.read_models(str(text)).items()
    }
    data = data and replace(data, max_images=max_images or SAMPLE_SIZE)
    # Distilling trains the backbone alone, and leaves any head as it was.
    distilled = any(arguments.is_distillation(str(text)) for text in texts)
    labelled = labels.checks(data, heads=not (distilled or finetune)) if data else {}
    if finetune:
        labelled = labels.with_finetuning(labelled, finetune_steps)
    if confidence is not None and "accuracy" in labelled:
        labelled["accuracy"] |= {"confidence": confidence}
    notes = [note for model in given.values() for note in model.notes]
    photos = [labels.image_entry(data)] if data else [ImageEntry(path=name) for name in SAMPLES]
    # These see whole images, so the other checks share that pass.
    lineup = Lineup("grade", photos, whole=bool(labelled.keys() & {"segmentation", "detection"}))
    shapes = _shapes(given, arguments.shape_of(size))
    teachers = _teachers(lineup, _teacher(teacher, list(given.values())), shapes.values())
    starts = _starts(lineup, given, shapes, start)
    notes += [model.start_note for model in given.values() if model.start_note and not start]

    students, earlier = [], []
    for text, model in given.items():
        chosen = [*model.checkpoints.items()]
        prefix = f"{text}: " if len(given) > 1 and len(chosen) > 1 else ""
        if finetune and model.is_run and len(chosen) > 1:
            chosen = chosen[-1:]
            notes.append(f"--finetune takes only the last weights of {text}, {chosen[0][0]}.")
        # A verdict on the user's images must not rest on others.
        taught = {"model": teachers[shapes[text]], **({"top_up": False} if images else {})}
        checks = {"health": {}, "teacher": taught} | labelled
        fields = {"checkpoint_of": model.series, "started_from": starts.get(text)}
        own = [lineup.add(prefix + n, spec, shapes[text], checks, **fields) for n, spec in chosen]
        students += own
        earlier += [spec.name for spec in own[:-1]] if model.is_run else []
    shape = next(iter(shapes.values()))
    others = [_baseline(lineup, text, shape) for text in baselines]
    caveats = []
    if data and (seen := labels.seen_in_training(data, given.values())):
        caveats, notes = [seen[0]], [*notes, seen[1]]
    report = scorer.score(
        "grade", lineup.suite, students, others, earlier, notes, caveats, **conditions
    )
    if save_suite:
        deciding = [spec for spec in students if spec.name not in earlier]
        saved_suite.save(lineup, deciding, report.models, Path(save_suite))
    return report


def _whole_models(
    texts: Sequence[StrPath], data: Request | None
) -> tuple[list[ModelSpec], Choice] | None:
    """Where each has a head for the labels. A distillation's folder holds a backbone."""
    if data is None or any(arguments.is_distillation(str(text)) for text in texts):
        return None
    models = whole_models.with_heads([m for text in texts for m in arguments.models_of(str(text))])
    choice = whole_models.choose(models, data)
    if choice.request:
        return models, choice
    if not any(Path(text).is_dir() for text in texts):  # a run's folder may know a teacher
        if choice.misfit:
            raise UsageError(f"{choice.misfit}. To judge its backbone, name a --teacher")
        head_of(models[0])  # if it does not load, that is the fault, and not the want of a teacher
    return None


def _as_whole(
    models: Sequence[ModelSpec], choice: Choice, shape: Shape | None, confidence: float | None
) -> tuple[Lineup, list[ModelSpec]]:
    assert choice.request
    lineup = Lineup("grade", [labels.image_entry(choice.request)])
    checks = choice.accuracy(confidence=confidence)
    return lineup, [lineup.add(model.name, model, shape, checks) for model in models]


def _baseline(lineup: Lineup, text: str, shape: Shape | None) -> ModelSpec:
    return lineup.add(text, arguments.model_of(text), shape, {}, reference=True)


def _shapes(given: Mapping[str, GivenModel], asked: Shape | None) -> dict[str, Shape | None]:
    """A run is graded at its own size. Another model takes that of the runs, if they agree."""
    recorded = {model.shape for model in given.values()} - {None}
    shared = recorded.pop() if len(recorded) == 1 else None
    return {text: asked or model.shape or shared for text, model in given.items()}


def _teachers(
    lineup: Lineup, teacher: ModelSpec, shapes: Iterable[Shape | None]
) -> dict[Shape | None, str]:
    """Its name at each of the students' sizes."""
    names = {
        shape: f"teacher at {size_text(*shape)} px" if shape else "teacher" for shape in shapes
    }
    return {
        shape: lineup.add_reference(name if len(names) > 1 else "teacher", teacher, shape)
        for shape, name in names.items()
    }


def _starts(
    lineup: Lineup,
    given: Mapping[str, GivenModel],
    shapes: Mapping[str, Shape | None],
    named: str | None,
) -> dict[str, str]:
    """For each argument that has starting weights, their name. Equal ones are scored once."""
    if named == "none":
        return {}
    found = {
        text: (start, shapes[text])
        for text, model in given.items()
        if (start := arguments.model_of(named) if named else model.start)
    }
    first = {text: next(t for t in found if found[t] == found[text]) for text in found}
    names = {
        text: lineup.add_reference(
            f"starting weights of {text}" if len({*first.values()}) > 1 else "starting weights",
            *found[text],
        )
        for text in dict.fromkeys(first.values())
    }
    return {text: names[first[text]] for text in found}


def _teacher(text: str | None, given: Sequence[GivenModel]) -> ModelSpec:
    if text:
        return arguments.model_of(text)
    recorded = [model.teacher for model in given if model.teacher]
    if not recorded:
        raise UsageError(
            "the teacher is not known. Name it, as in --teacher hf:facebook/dinov2-small. A whole "
            "model needs none, if --images has labels for its head"
        )
    if any(teacher != recorded[0] for teacher in recorded):
        raise UsageError(
            "these runs had different teachers. Name the one to grade against with --teacher"
        )
    if (file := recorded[0].checkpoint) and not file.exists():
        raise UsageError(
            f"the teacher's weights were in {file}, which is gone. Name the teacher with --teacher"
        )
    return recorded[0]
