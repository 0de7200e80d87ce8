"""What each metric means, in one line, as its check declares it."""

from __future__ import annotations

from collections.abc import Iterable

from vitcheck.results import Result
from vitcheck.scoring.metric import of_check

_DERIVED = {
    "{}_low": "The lower end of the 95% interval of {}.",
    "{}_high": "The upper end of the 95% interval of {}.",
    "{}_change": "This run's {} minus the baseline's.",
    "{}_unseen_drop": "The largest drop of {} that the images leave open.",
    "untrained_{}": "The {} of the same network with random weights.",
    "teacher_{}": "The teacher's {} on the same images.",
}


def meaning(check: str, metric: str) -> str | None:
    if declared := of_check(check).get(metric):
        return declared.meaning or None
    for form, text in _DERIVED.items():
        prefix, suffix = form.split("{}")
        stem = metric.removeprefix(prefix).removesuffix(suffix)
        if stem != metric and meaning(check, stem):
            return text.format(stem)
    return None


def entries(metrics: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Pairs of a check and a metric, to pairs of a metric and its meaning, each once."""
    found = ((metric, meaning(check, metric)) for check, metric in metrics)
    return list(dict.fromkeys((metric, text) for metric, text in found if text))


def judged(results: Iterable[Result]) -> list[tuple[str, str]]:
    """The entries for the results' scores, and for their metrics that have a limit."""
    return entries(
        (result.check, name)
        for result in results
        for name, metric in of_check(result.check).items()
        if name in result.metrics
        and (metric.title or {f"min_{name}", f"max_{name}"} & result.thresholds.keys())
    )
