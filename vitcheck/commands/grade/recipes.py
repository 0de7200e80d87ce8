"""`compare --seeds`: a recipe's runs as one model, whose intervals include their spread."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from vitcheck.results import Card, Evidence, Report, Result, Score
from vitcheck.scoring import cards, change_summary, conclusion, flips, paired, ranking, verdict
from vitcheck.scoring.finding import Finding, together
from vitcheck.scoring.references import References
from vitcheck.scoring.verdict import Limits
from vitcheck.text import counted, listed

_COSTS = {"parameters", "file_bytes", "seconds_per_image", "timing_noise"}


def over_runs(runs: Sequence[Score]) -> Score:
    images = [image for image in runs[0].per_image if all(image in run.per_image for run in runs)]
    values = [run.value for run in runs]
    mean = Score(
        value=fmean(values),
        per_image={image: fmean(run.per_image[image] for run in runs) for image in images},
        noise=stdev(values) / math.sqrt(len(runs)),
        runs=len(runs),
        chance=runs[0].chance,
    )
    half_width = paired.of_score(mean).half_width() if images[1:] else 1
    ends = {"low": max(0, mean.value - half_width), "high": min(1, mean.value + half_width)}
    return mean.model_copy(update=ends)


@dataclass(frozen=True)
class TrainingRecipe:
    name: str
    runs: Sequence[Result]

    @functools.cached_property
    def problem(self) -> str | None:
        return next((f"{run.model}: {run.finding}" for run in self.runs if not run.scores), None)

    @functools.cached_property
    def scores(self) -> dict[str, Score]:
        names = () if self.problem else self.runs[0].scores
        return {name: over_runs([run.scores[name] for run in self.runs]) for name in names}

    def values(self) -> list[float]:
        """Of the main score, run by run."""
        return [run.scores[name].value for name in [*self.scores][:1] for run in self.runs]

    @property
    def middle(self) -> Result:
        ordered = sorted(zip(self.values(), range(len(self.runs)), strict=True))
        return self.runs[ordered[len(ordered) // 2][1]]

    @property
    def card(self) -> Card:
        figures = {} if self.problem else cards.card(self.name, [self.middle]).figures
        scores = cards.keyed("accuracy", self.scores, {})
        return Card(
            model=self.name, role="reference", scores=scores, problem=self.problem, figures=figures
        )


def compared(
    report: Report, members: Mapping[str, Sequence[str]], limits: Limits, *, drawn: bool
) -> Report:
    """From the report on all the runs to one on their recipes. The first is the reference."""
    by_run = {result.model: result for result in report.results}
    costs = {card.model: card.model_dump(include=_COSTS) for card in report.scorecard}
    first, *others = recipes = [
        TrainingRecipe(name, [by_run[run] for run in runs]) for name, runs in members.items()
    ]
    results = [_judged(recipe, first, limits, drawn=drawn) for recipe in others]
    judged = [cards.card(r.model, [r], **costs[members[r.model][0]]) for r in results]
    main, best = ranking.main_score(judged), ranking.best(judged)
    comments = [
        f"{main.title} of the {counted(len(recipe.runs), 'run')} of {recipe.name}: "
        f"{', '.join(f'{value:.3f}' for value in recipe.values())}."
        for recipe in recipes
        if main and recipe.scores
    ]
    middles = listed(recipe.middle.model for recipe in recipes if recipe.scores)
    comments.append(
        "The intervals include the spread between a recipe's runs. What was lost is counted "
        f"between the middle runs ({middles})."
    )
    reference = first.card.model_copy(update=costs[first.runs[0].model])
    scorecard = (reference, *ranking.placed(judged))
    return report.model_copy(
        update={
            "results": tuple(results),
            "scorecard": scorecard,
            "conclusion": (*conclusion.verdicts(scorecard, results), *comments),
            "comments": tuple(comments),
            "main_score": main and main.key,
            "best": best and best.model,
        }
    )


def _judged(
    recipe: TrainingRecipe, first: TrainingRecipe, limits: Limits, *, drawn: bool
) -> Result:
    decided = verdict.Verdict(None, Finding("error", "model_error", recipe.problem or ""))
    if not recipe.problem:
        decided = verdict.judge(recipe.card, References(original=first.card), {"accuracy": limits})
    # These faults of one run would be lost in a mean.
    broken = (run for run in recipe.runs if run.reason in ("finds_nothing", "broken_export"))
    faults = [Finding("fail", run.reason, f"{run.model}: {run.finding}") for run in broken]
    found = together([*faults, decided.finding])
    figures, causes, evidence = dict(found.figures), [*found.causes], None
    for name, own in recipe.scores.items():
        moved = paired.between(own, first.scores.get(name))
        figures |= own.metrics(name) | (moved.score().metrics(f"{name}_change") if moved else {})
    if recipe.scores and first.scores:
        evidence, said = _changes(recipe.middle, first.middle, drawn=drawn)
        if objects := evidence.changes and evidence.changes.objects:
            figures |= {"broken": objects.lost, "fixed": objects.gained}
        elif evidence.flips:
            figures |= {"broken": len(evidence.flips.broken), "fixed": len(evidence.flips.fixed)}
        if found.status != "pass":
            causes += said
    return Result(
        suite=recipe.runs[0].suite,
        model=recipe.name,
        image=None,
        check="accuracy",
        kind="absolute",
        status=found.status,
        reason=found.reason,
        finding=found.text,
        causes=tuple(causes),
        caveat=found.caveat,
        metrics={**figures},
        main_score=decided.main.name if decided.main else None,
        scores=recipe.scores,
        evidence=evidence,
    )


def _changes(new: Result, old: Result, *, drawn: bool) -> tuple[Evidence, list[str]]:
    """From one run to another, and that in sentences."""
    if hasattr(new.detail, "changes"):
        changes = new.detail.changes(old.detail, drawn=drawn)
        return Evidence(changes=changes), change_summary.sentences(changes)
    assert new.evidence and old.evidence
    before = {each.name: each.value for each in old.evidence.classes}
    found = flips.beside(new.evidence, before, flips.between(new, old))
    return found, change_summary.of_classifier(found.classes, found.flips)
