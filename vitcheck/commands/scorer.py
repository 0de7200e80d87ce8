"""From models to cards, for `grade`, `compare`, `sweep`, the watcher and `Evaluator`."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypedDict, Unpack

from vitcheck.commands.grade.profile import ModelProfiler
from vitcheck.errors import UsageError, suggest
from vitcheck.results import Card, ModelInfo, Report, Role, Score
from vitcheck.runner import Progress, Runner, Settings, SharedInputs, plan
from vitcheck.scoring import behind, cards, conclusion, flips, ranking
from vitcheck.scoring.metric import of_score
from vitcheck.spec import CheckSpec, ModelSpec, Precision, Suite
from vitcheck.spec.heads import Reading

log = logging.getLogger(__name__)

Command = Literal["run", "sweep", "compare", "grade"]


class Conditions(TypedDict, total=False):
    device: str
    precision: Precision
    batch_size: int | None
    pictures: bool
    progress: Progress | None


def student(suite: Suite, model: str) -> ModelSpec:
    """A suite's model, with the checks that can judge new weights: those differ from any golden."""
    if model not in suite.models:
        raise UsageError(f"unknown model {model!r}. {suggest(model, suite.models)}")
    spec = suite.models[model]
    checks = tuple(
        check
        for check in spec.checks
        if (check.kind == "absolute" or not check.per_image) and check.name != "agreement"
    )
    if not checks:
        raise UsageError(f"{model} has only golden checks; give it health, teacher, quality or knn")
    return replace(spec, checks=checks, required=True, checkpoint_given=False, golden_of=None)


def scoring_checks(spec: ModelSpec) -> tuple[CheckSpec, ...]:
    return tuple(check for check in spec.checks if check.implementation.ranks_by)


def score(
    command: Command,
    suite: Suite,
    students: Sequence[ModelSpec],
    baselines: Sequence[ModelSpec] = (),
    earlier: Collection[str] = (),
    notes: Sequence[str] = (),
    caveats: Sequence[str] = (),
    *,
    inputs: SharedInputs | None = None,
    **conditions: Unpack[Conditions],
) -> Report:
    """A card for each student, for the models that they are set beside, and for `baselines`.

    `suite` holds their teachers and starting weights. With `inputs`, those are scored only in the
    first call, and no model is timed. The students in `earlier` do not set the exit status.
    """
    checks = scoring_checks(students[0])
    models = {name: replace(spec, checks=(), required=False) for name, spec in suite.models.items()}
    models |= {spec.name: spec for spec in students}
    originals = {spec.original for spec in students if spec.original}
    if originals:
        checks = tuple(replace(check, reading=Reading()) for check in checks[-1:])
    models |= {spec.name: replace(spec, checks=checks, reference=True) for spec in baselines}
    suite = replace(suite, models=models, path=None)
    probes = students[0].checks[0].probes
    whole = all(check.name in ("accuracy", "agreement") for check in students[0].checks)
    shown = probes if conditions.get("pictures") and not whole else ()
    profiler = ModelProfiler(suite.name, shown, probes[0].path if whole and probes else None)
    settings = Settings("score", **conditions)
    if inputs is None:
        unfit = profiler.try_checkpoints(students, settings.progress)
        for name, why in unfit.items() if len(unfit) < len(students) else ():
            log.warning("%s is left out, and the others go on: %s", name, why)
        settings = replace(settings, opener=profiler.open, unfit=unfit)
    with Runner([suite], plan(suite), settings, inputs) as runner:
        report = runner.run(notes=notes, caveats=caveats)
    infos = profiler.with_costs(runner.models.values())
    others: dict[str, Role] = {s.started_from: "baseline" for s in students if s.started_from}
    others |= {s.name: "reference" if s.name in originals else "baseline" for s in baselines}
    others |= {name: "untrained" for _, name in runner.untrained}
    # `Evaluator`'s scorecard ends with its student.
    scorecard = _scorecard(report, infos, students, {} if inputs else others, earlier)
    graded = [card for card in scorecard if card.role == "student"]
    main, best = ranking.main_score(graded), ranking.best(graded)
    order = [card.model for card in scorecard]
    panels = [panel for panel in profiler.panels if panel.model in order]
    results, flipped = (report.results, []) if originals else flips.among(graded, report.results)
    unscored = [c for c in scorecard if c.role == "baseline" and c.problem and not c.scores]
    if whole and command in ("grade", "compare"):
        comments = (*conclusion.comments(scorecard, students), *flipped)
        said = (*conclusion.verdicts(scorecard, results), *comments)
    else:
        comments = (*conclusion.sentences(scorecard, students, results, failures=False), *flipped)
        said = (*conclusion.sentences(scorecard, students, results), *flipped)
    return report.model_copy(
        update={
            "command": command,
            "results": results,
            "models": tuple(infos[info.name] for info in report.models),
            "scorecard": tuple(scorecard),
            "main_score": main and main.key,
            "best": best and best.model,
            "conclusion": said,
            "comments": comments,
            "panels": tuple(sorted(panels, key=lambda panel: order.index(panel.model))),
            "notes": (
                *report.notes,
                *(f"{card.model} could not be scored: {card.problem}" for card in unscored),
            ),
        }
    )


def _scorecard(
    report: Report,
    infos: Mapping[str, ModelInfo],
    students: Sequence[ModelSpec],
    references: Mapping[str, Role],
    earlier: Collection[str],
) -> list[Card]:
    names = {name for spec in students for name in spec.teachers} - {s.name for s in students}

    def card(name: str, role: Role, ones: Collection[str] = ()) -> Card:
        results = [r for r in (*report.results, *report.reference_results) if r.model == name]
        scores = dict.fromkeys(ones, Score(value=1, low=1, high=1)) | cards.scores(results)
        # A student may stand in for a teacher, only to say how far the two agree.
        shown = {key: s for key, s in scores.items() if names or not of_score(key).relative}
        return cards.card(name, results, infos.get(name), role, shown, earlier=name in earlier)

    graded = [card(spec.name, "student") for spec in students]
    others = [card(name, role) for name, role in references.items()]
    others = [each for each in others if each.scores or each.role != "untrained"]
    relative = [key for each in graded for key in each.scores if of_score(key).relative]
    ones = [key for key in relative if key != "mean_patch_fidelity"]
    teachers = [card(name, "teacher", ones) for name in sorted(names)]
    first = [each for each in others if each.role == "reference"]
    graded = graded if first else behind.with_remarks(graded, report.results)
    return [*teachers, *first, *ranking.placed(graded), *(c for c in others if c not in first)]
