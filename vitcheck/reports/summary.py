"""A report at a glance: its verdict and, for each suite, the model-by-check table."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from vitcheck.reports import words
from vitcheck.results import GRAVEST_FIRST, ModelInfo, Report, Result, Status, by_gravity
from vitcheck.scoring.metric import of_check, of_score

_PAST = {"fail": "failed", "pass": "passed", "skip": "skipped"}
_FAULTS: dict[str | None, str] = {
    # By a result's reason, or else by its status.
    "worse_than_original": "is worse than {original}",
    "worse_than_start": "is worse than its starting weights",
    "no_better_than_untrained": "scores no better than an untrained model",
    "same_as_start": "has learnt nothing",
    "finds_nothing": "finds nothing",
    "broken_export": "is a broken export",
    "not_finite": "gives values that are not finite",
    "collapse": "has collapsed",
    "too_few_images": "cannot be judged on these images",
    "unused_golden": "has goldens that nothing checks",
    "fail": "fails {checks}",
    "error": "could not be judged",
    "missing": "has nothing recorded for {checks}",
    "stale": "needs {checks} recorded again",
}

Key = TypeVar("Key", bound=Hashable)


def by(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    """Results under their key, in the order of first appearance."""
    found: dict[Key, list[Result]] = defaultdict(list)
    for result in results:
        found[key(result)].append(result)
    return dict(found)


@dataclass(frozen=True)
class StatusCell:
    """One check on one model: its gravest status, and how many results have that."""

    status: Status
    count: int
    total: int

    @classmethod
    def of(cls, results: list[Result]) -> StatusCell:
        counts = Counter(result.status for result in results)
        status = min(counts, key=GRAVEST_FIRST.index)
        return cls(status, counts[status], len(results))

    @property
    def word(self) -> str:
        """In capitals where grave, so that it stands out with no colour."""
        return self.status.upper() if self.status in ("fail", "error") else self.status

    @property
    def text(self) -> str:
        if self.total == 1:
            return self.word
        share = self.count if self.count == self.total else f"{self.count}/{self.total}"
        return f"{self.word} {share}"


@dataclass(frozen=True)
class ModelSummary:
    """What a model is, and its notes, headline scores and recorded changes, each with a label."""

    name: str
    facts: str
    remarks: list[tuple[str, str]]


@dataclass(frozen=True)
class SuiteSection:
    """One suite's part of a report."""

    name: str
    results: list[Result]
    models: list[ModelInfo]

    @property
    def checks(self) -> list[str]:
        return list(dict.fromkeys(result.check for result in self.results))

    @property
    def table(self) -> dict[str, list[StatusCell | None]]:
        """For each model, a cell for each of `checks`; None where it has no such check."""
        cells = by(self.results, lambda result: (result.model, result.check))
        checks = self.checks
        return {
            model: [StatusCell.of(cells[model, c]) if (model, c) in cells else None for c in checks]
            for model in dict.fromkeys(result.model for result in self.results)
        }

    @property
    def tolerances(self) -> list[str]:
        """Which default tolerances applied and, if they differ, to which models."""
        applied = by((r for r in self.results if r.conditions), lambda r: r.conditions or "")
        found = []
        for conditions, results in applied.items():
            whose = f", for {words.listed(r.model for r in results)}" if len(applied) > 1 else ""
            plain = results[0].conditions_meaning
            found.append(f"{conditions}{whose} ({plain})" if plain else f"{conditions}{whose}")
        return found

    @property
    def scored(self) -> list[Result]:
        """The passing checks over all images, whose scores are news even so."""
        return [r for r in self.results if r.status == "pass" and r.image is None and r.finding]

    @property
    def profiles(self) -> list[ModelSummary]:
        loaded = {model.name: model for model in self.models}
        found, scored = [], by(self.scored, lambda result: result.model)
        for name, results in by(self.results, lambda result: result.model).items():
            info = loaded.pop(name, None)
            remarks = [("note", note) for note in (info.notes if info else ())]
            remarks += [(result.check, result.finding) for result in scored.get(name, ())]
            remarks += flips(results)
            if changes := _changes(results):
                remarks.append(("goldens", changes))
            if info or remarks:
                found.append(ModelSummary(name, words.model_facts(info) if info else "", remarks))
        teachers = [
            ModelSummary(
                info.name, words.model_facts(info), [("note", note) for note in info.notes]
            )
            for info in loaded.values()
        ]
        return teachers + found


def _changes(results: Iterable[Result]) -> str:
    """What `record` did, such as `12 new, 6 unchanged`."""
    counts = Counter(result.change for result in results if result.change)
    return ", ".join(f"{count} {change}" for change, count in counts.items())


def top_changes(results: Iterable[Result]) -> dict[tuple[str, str], tuple[list[Result], int]]:
    """By suite and model, the images whose top class is not the golden's, and out of how many."""
    compared = (result for result in results if "top_changed" in result.metrics)
    return {
        model: (changed, len(own))
        for model, own in by(compared, lambda result: (result.suite, result.model)).items()
        if (changed := [result for result in own if result.metrics["top_changed"]])
    }


def flips(results: list[Result]) -> list[tuple[str, str]]:
    """For one model, which images' answers changed, each after the check that found it."""
    found = [(r.check, str(r.evidence.flips)) for r in results if r.evidence and r.evidence.flips]
    for changed, total in top_changes(results).values():
        names = words.listed((result.image or "" for result in changed), 5)
        share = f"{len(changed):,} of {words.counted(total, 'image')}"
        found.append((changed[0].check, f"the top class changed in {share} ({names})"))
    return found


def _flip_counts(report: Report) -> list[str]:
    counts = [
        f"{result.model} broke {words.counted(len(found.broken), 'image')} "
        f"and fixed {len(found.fixed):,}"
        for result in report.results
        if result.evidence and (found := result.evidence.flips) and not report.scorecard
    ]
    return counts + [
        f"the top class of {model} changed in {len(changed):,} of {words.counted(total, 'image')}"
        for (_, model), (changed, total) in top_changes(report.results).items()
    ]


def sections(report: Report) -> list[SuiteSection]:
    return [
        SuiteSection(name, results, [model for model in report.models if model.suite == name])
        for name, results in by(report.results, lambda result: result.suite).items()
    ]


def ranked(report: Report) -> str:
    """What a row of the scorecard is."""
    return "checkpoint" if report.command == "sweep" else "model"


def tally(report: Report) -> str:
    """Such as `2 failed, 34 passed`."""
    counts = report.counts
    return ", ".join(
        words.counted(counts[status], status)
        if status == "error"
        else f"{counts[status]} {_PAST.get(status, status)}"
        for status in GRAVEST_FIRST
        if counts[status]
    )


def coverage(report: Report) -> dict[tuple[str, str], bool]:
    """For each model that has results, by suite and name, whether any of them judged it."""
    asked = (result for result in report.results if result.reason != "unused_golden")
    return {
        model: any(r.status not in ("skip", "error") and r.reason != "strict" for r in results)
        for model, results in by(asked, lambda result: (result.suite, result.model)).items()
    }


def caveats(report: Report) -> list[str]:
    """What a run does not vouch for, as clauses. Every report gives them beside its verdict."""
    checked, found = coverage(report), []
    if (count := sum(checked.values())) < len(checked):
        models = words.counted(len(checked), ranked(report))
        found.append(f"{count} of {models} {'was' if count == 1 else 'were'} checked")
    if report.students and not any(checked.get(student) for student in report.students):
        found.append("no student was checked")

    skipped = (r for r in report.results if r.status == "skip" and checked[r.suite, r.model])
    owners: dict[tuple[tuple[str, ...], bool], list[str]] = defaultdict(list)
    for (model, unrecorded), own in by(
        skipped, lambda r: (r.model, r.reason == "no_golden")
    ).items():
        owners[tuple(dict.fromkeys(r.check for r in own)), unrecorded].append(model)
    found += _first_few(
        f"{words.listed(checks)} {'was' if len(checks) == 1 else 'were'} not gated for "
        f"{words.whom(names)} ({'nothing is recorded' if unrecorded else 'skipped'})"
        for (checks, unrecorded), names in owners.items()
    )
    doubted = by((r for r in report.results if r.status == "pass"), lambda r: r.caveat)
    everyone = {model for _, model in checked}
    found += _first_few(
        clause if names.keys() == everyone else f"{words.whom(names)}: {clause}"
        for clause, own in doubted.items()
        if clause and (names := by(own, lambda result: result.model))
    )
    pinned = {(r.suite, r.model) for r in report.results if r.kind == "golden" and r.ok}
    found += _first_few(
        f"in {model.name}, {note.text}"
        for model in report.models
        for note in model.note_details
        if note.reason == "not_checked" and (model.suite, model.name) in pinned
    )
    if deselected := sum(report.deselected.values()):
        found.append(f"{deselected:,} deselected")
    found += report.caveats
    if report.shard and report.shard.count > 1:
        found.append(f"shard {report.shard.index} of {report.shard.count}")
    return found


def _first_few(clauses: Iterable[str], most: int = 3) -> list[str]:
    unique = list(dict.fromkeys(clauses))
    if len(unique) <= most + 1:
        return unique
    return [*unique[:most], f"{len(unique) - most} more caveats in the results"]


def status(report: Report) -> Status:
    """The status whose colour and mark the headline takes: green only where nothing is left out."""
    return "fail" if not report.ok else "stale" if caveats(report) else "pass"


def verdict(report: Report) -> str:
    """A few words on the whole run, which agree with its exit status."""
    if report.interrupted:
        return "Interrupted"
    if all(result.status == "skip" for result in report.results):
        return "Nothing ran"
    if report.ok:
        word = "Recorded" if report.command == "record" else "Passed"
        return f"{word} with caveats" if caveats(report) else word
    return "Error" if report.exit_code == 2 else "Failed"


def totals(report: Report) -> str:
    """Such as `2 failed, 34 passed in 3.1 s`. It holds no name that a user gave."""
    told = tally(report) or "no results"
    if passed := [card.passed for card in report.graded if not card.earlier]:
        noun = "export" if report.earlier else ranked(report)
        told = f"{sum(passed)} of {words.counted(len(passed), noun)} passed"
    return f"{told} in {report.seconds:.1f} s"


def reason(report: Report) -> str:
    """The one thing that follows the verdict."""
    deciding = [card for card in report.graded if not card.earlier]
    if report.interrupted:
        return f"{totals(report)}; the other checks did not run"
    if not report.ok:
        unsound = (r for r in report.results if not r.ok and r.model not in report.earlier)
        return _fault(report, list(unsound)) or totals(report)
    if changes := _changes(report.results):
        return f"goldens: {changes}"
    if report.reference:
        who = f"all {len(deciding)} models hold" if deciding[1:] else f"{deciding[0].model} holds"
        return f"{who} up against {report.reference.model}"
    if deciding[1:]:
        return f"the best is {report.best}" if _has_winner(report) else totals(report)
    if deciding and (main := deciding[0].main_score):
        value = deciding[0].scores[main].value
        return f"{deciding[0].model} scores {value:.2f} in {of_score(main).title}"
    return totals(report)


def _fault(report: Report, unsound: list[Result]) -> str | None:
    """The gravest, and how many more models have one."""
    if not unsound:
        return None
    worst = min(unsound, key=by_gravity)
    alike = (r for r in unsound if (r.model, r.status) == (worst.model, worst.status))
    checks = words.listed((result.check for result in alike), 3)
    original = report.reference.model if report.reference else "its original"
    told = _FAULTS.get(worst.reason) or _FAULTS[worst.status]
    told = told.format(checks=checks, original=original)
    short = (of_check(worst.check).get(name) for name in words.broken(worst))
    if worst.reason == "limit" and (titles := [m.title for m in short if m and m.title]):
        told = f"falls short in {titles[0]}"
    elif any(name.startswith("non_finite") for name in words.broken(worst)):
        told = "holds or gives values that are not finite"
    text = f"{worst.model} {told}"
    others = len({(result.suite, result.model) for result in unsound}) - 1
    return f"{text}, and {others} more did not pass" if others else text


def _has_winner(report: Report) -> bool:
    return any(card.model == report.best and not card.tied for card in report.graded)


def comments(report: Report) -> tuple[str, ...]:
    """One that was read from JSON has only its whole conclusion."""
    return report.conclusion if report.comments is None else report.comments


def facts(report: Report) -> list[str]:
    """Clauses on the whole run that are not its reason."""
    found = [totals(report), *_first_few(_flip_counts(report))]
    if changes := _changes(report.results):
        found.append(f"goldens: {changes}")
    if not report.ok and report.best and report.graded[1:] and not report.reference:
        found.append(f"the one to ship is {report.best}")
    if report.interrupted:
        return found[1:]
    told = reason(report)
    return [clause for clause in found if clause != told]


def headline(report: Report) -> str:
    """All of it in one line, for a format that has no other."""
    clauses = [reason(report), *facts(report), *caveats(report)]
    return words.printable(f"{verdict(report)}: {'; '.join(clauses)}")
