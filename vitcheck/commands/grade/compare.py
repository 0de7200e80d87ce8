"""`compare`: whole models against the first of them, or backbones side by side."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from vitcheck.commands import scorer
from vitcheck.commands.grade import arguments, labels, recipes, whole_models
from vitcheck.commands.grade.lineup import Lineup
from vitcheck.commands.grade.whole_models import Choice
from vitcheck.commands.scorer import Conditions
from vitcheck.data import SAMPLE_SIZE, datasets
from vitcheck.data.images import SAMPLES
from vitcheck.errors import UsageError
from vitcheck.results import Report
from vitcheck.scoring.verdict import Limits
from vitcheck.spec import ModelSpec, Shape, StrPath
from vitcheck.spec.heads import Reading


@datasets.reading_once()
def compare(
    a: StrPath,
    b: StrPath,
    *more: StrPath,
    images: StrPath | Sequence[StrPath] | None = None,
    teacher: str | None = None,
    train: StrPath | None = None,
    label: str | None = None,
    by: str | None = None,
    max_images: int | None = None,
    ignore_index: int | None = None,
    size: int | str | Sequence[int] | None = None,
    seeds: bool = False,
    confidence: float | None = None,
    max_drop: float | None = None,
    max_unseen_drop: float | None = None,
    **conditions: Unpack[Conditions],
) -> Report:
    """Each model is a path, a quoted glob, `SOURCE` or `SOURCE=CHECKPOINT`.

    Where each has a head for the data, the first is the reference, and every other must not be
    worse. With `seeds`, each glob is one recipe, trained several times. Backbones are ranked.
    """
    texts = [os.fspath(each) for each in (a, b, *more)]
    groups = [arguments.models_of(text) for text in texts]
    models = [model for group in groups for model in group]
    given = [images] if isinstance(images, str | os.PathLike) else images or SAMPLES
    only = given[0] if len(given) == 1 else None
    data = labels.request(only, train, label, by, max_images, ignore_index)
    requests = [data] if data else [labels.request(text, max_images=max_images) for text in given]
    shape, choice = arguments.shape_of(size), Choice()
    backbones = models
    if not teacher:
        models = whole_models.with_heads(models, of_first=not seeds)
        choice = whole_models.choose(models, data)
    limits = {"max_drop": max_drop, "max_unseen_drop": max_unseen_drop}
    limits = {name: limit for name, limit in limits.items() if limit is not None}

    if choice.kind is None:
        if seeds or limits or confidence is not None:
            raise UsageError(
                "--seeds, --confidence and --max-drop judge whole models by their own predictions, "
                f"and these are ranked as backbones. {choice.misfit or ''}".strip()
            )
        sampled = [replace(r, max_images=r.max_images or SAMPLE_SIZE) for r in requests if r]
        lineup = Lineup("compare", [*map(labels.image_entry, sampled)])
        checks: dict[str, Any] = {"health": {}, "quality": {}}
        checks |= labels.checks(sampled[0]) if data else {}
        students = _backbones(lineup, backbones, shape, checks, teacher)
        caveats = [f"only backbones were ranked ({choice.misfit})"] if choice.misfit else []
        return scorer.score("compare", lineup.suite, students, caveats=caveats, **conditions)

    if not choice.request and (seeds or limits):
        raise UsageError(f"--seeds and --max-drop need {choice.kind} as labels; give a data set")
    lineup = Lineup("compare", [labels.image_entry(each) for each in requests if each])
    agreement = {"agreement": {} if confidence is None else {"confidence": confidence}}
    checks = choice.accuracy(confidence=confidence, **limits) if choice.request else agreement
    if seeds:
        return _recipes(
            lineup, dict(zip(texts, groups, strict=True)), models, shape, checks, conditions
        )
    original = lineup.add(models[0].name, models[0], shape, {}, reference=True)
    students = []
    for model in models[1:]:
        # Labelled boxes do not vouch for an export's masks or keypoints.
        outlines = model.head and model.head.exported and model.head.outlines
        own = checks | agreement if outlines else checks
        students.append(lineup.add(model.name, model, shape, own, original=original.name))
    return scorer.score("compare", lineup.suite, students, [original], **conditions)


def _backbones(
    lineup: Lineup,
    models: Sequence[ModelSpec],
    shape: Shape | None,
    checks: dict[str, Any],
    teacher: str | None,
) -> list[ModelSpec]:
    if teacher:
        name = lineup.add_reference("teacher", arguments.model_of(teacher), shape)
        checks = checks | {"teacher": {"model": name}}
    first = lineup.add(models[0].name, models[0], shape, checks)
    if not teacher:
        # Neither is the other's standard, so their agreement is reported and gates nothing.
        checks = checks | {"teacher": {"model": first.name, "report_only": True, "top_up": False}}
    return [first, *(lineup.add(model.name, model, shape, checks) for model in models[1:])]


def _recipes(
    lineup: Lineup,
    groups: Mapping[str, Sequence[ModelSpec]],
    models: Sequence[ModelSpec],
    shape: Shape | None,
    checks: Mapping[str, Any],
    conditions: Conditions,
) -> Report:
    if lone := next((text for text, runs in groups.items() if len(runs) < 2), None):
        raise UsageError(
            f"--seeds needs two runs or more of each recipe, and {lone} is one. Put each recipe's "
            "glob in quotes, as in 'runs/old-*' 'runs/new-*'"
        )
    if len(groups) < 2 or len({model.name for model in models}) < len(models):
        raise UsageError("with --seeds, a run may belong to one recipe only")
    runs = [lineup.add(model.name, model, shape, checks) for model in models]
    heads, options = [model.head for model in models if model.head], runs[0].checks[0].options
    # Boxes and masks are drawn afterwards, and only for the middle runs.
    drawn = conditions.get("pictures", False)
    conditions = conditions | {"pictures": drawn and heads[0].kind == "classes"}
    report = scorer.score("compare", lineup.suite, runs, **conditions)
    same_scale = all(Reading.of(head, heads[0]).same_scale for head in heads)
    limits = Limits((), options.max_drop, options.max_unseen_drop, same_scale)
    names = {text: [model.name for model in group] for text, group in groups.items()}
    return recipes.compared(report, names, limits, drawn=drawn)
