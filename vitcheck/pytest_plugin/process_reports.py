"""What each process found, joined into the session's one report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from vitcheck.commands import merge
from vitcheck.pytest_plugin import messages
from vitcheck.reports import summary, words
from vitcheck.results import GRAVEST_FIRST, FrozenModel, Report, Result


class ProcessReport(FrozenModel):
    """One process's part of a session. An xdist worker sends it to the controller."""

    suites: Report
    fixtures: tuple[Report, ...]
    order: tuple[tuple[str, str], ...]
    """The selected models with their suites, as collected."""
    known: tuple[str, ...]
    """The models of every suite that was read."""
    gaps: tuple[str, ...]
    """Why verdicts may be missing."""
    problems: tuple[str, ...]
    """What went wrong outside any test."""
    ran: bool
    """Some test, of any kind, did not skip."""
    skipped: bool
    """Some item of a suite skipped."""


def join(parts: Sequence[ProcessReport]) -> Report:
    """A run with gaps never reads as passed."""
    suites = merge.join([part.suites for part in parts])
    order = [model for part in parts for model in part.order]
    order += [(result.suite, result.model) for result in suites.results]  # with unused goldens
    results = sorted(_once(suites.results), key=lambda r: order.index((r.suite, r.model)))
    fixtures = [report for part in parts for report in part.fixtures]
    fixtures.sort(key=lambda report: [result.suite for result in report.results[:1]])
    report = merge.join([suites.model_copy(update={"results": tuple(results)}), *fixtures])
    gaps = dict.fromkeys(gap for part in parts for gap in part.gaps)
    return report.model_copy(
        update={
            "notes": (*report.notes, *gaps),
            "interrupted": bool(gaps) and all(result.ok for result in report.results),
        }
    )


def _once(results: Sequence[Result]) -> Iterator[Result]:
    """Several workers may check a teacher. The gravest verdict counts, then the one that wrote."""
    for same in summary.by(results, lambda r: (r.suite, r.model, r.check, r.image)).values():
        yield min(same, key=lambda r: (GRAVEST_FIRST.index(r.status), r.change == "unchanged"))


def remarks(report: Report, *, verbose: bool) -> Iterator[str]:
    """What pytest's own summary does not say."""
    if changes := Counter(result.change for result in report.results if result.change):
        yield "Goldens: " + ", ".join(f"{count} {change}" for change, count in changes.items())
    for model in report.models if verbose else ():
        facts = "; ".join([words.model_facts(model), *model.notes])
        yield words.printable(f"{model.suite} / {model.name}: {facts}")
    for (suite, name), results in summary.by(report.results, lambda r: (r.suite, r.model)).items():
        for check, text in summary.flips(results):
            yield words.printable(f"{suite} / {name} / {check}: {text}")
    for note in report.notes:
        yield words.printable(messages.with_pytest_flags(note))
