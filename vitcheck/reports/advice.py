"""The commands to run next."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from vitcheck.reports.summary import SuiteSection, sections
from vitcheck.results import Report, Result

_IDENTIFIER = re.compile(r"\w[\w:+.\[\]/-]*")  # what pytest's -k reads as one name
_OPERATORS = ("and", "or", "not")


@dataclass(frozen=True)
class SuggestedCommand:
    when: str
    arguments: tuple[str, ...]

    @property
    def command(self) -> str:
        return shlex.join(["vitcheck", *self.arguments])


def next_steps(report: Report, *, pictures: bool = True) -> list[SuggestedCommand]:
    """With `pictures`, a run that made no HTML page is told how to get one."""
    if report.command not in ("run", "record"):
        return []
    return [
        SuggestedCommand(when, tuple(arguments))
        for section in sections(report)
        if section.name in report.invocations
        for when, arguments in _steps(report, section, pictures)
    ]


def _steps(
    report: Report, section: SuiteSection, pictures: bool
) -> Iterator[tuple[str, list[str]]]:
    again = list(report.invocations[section.name])
    # Seeing a result again takes the same precision; a golden is best recorded in fp32.
    precision = report.environment.get("precision")
    same = [*again, "--precision", precision] if precision in ("bf16", "fp16") else again
    if report.interrupted:
        yield "To finish", [report.command, *same]
        return

    def models(matches: Callable[[Result], bool]) -> list[str]:
        return list(dict.fromkeys(r.model for r in section.results if matches(r)))

    # `record` would refuse these, and a golden of a broken model is worth nothing.
    broken = models(_is_broken)

    # A model that is held to another's goldens has none of its own to record.
    owners = {m.name: m.golden_of for m in report.models if m.suite == section.name and m.golden_of}

    def recordable(matches: Callable[[Result], bool]) -> list[str]:
        return [model for model in models(matches) if model not in (*broken, *owners)]

    worse = recordable(lambda r: r.kind == "ratchet" and _differs(r))
    restarted = [model for model in recordable(lambda r: r.needs_force) if model not in worse]
    forced = (*worse, *restarted)  # without --force, `record` writes nothing of these
    changed = [
        m for m in recordable(lambda r: r.kind == "golden" and _differs(r)) if m not in forced
    ]
    absent = recordable(lambda r: r.status in ("missing", "stale"))
    absent += [owners[m] for m in models(lambda r: r.status in ("missing", "stale")) if m in owners]
    absent = [model for model in dict.fromkeys(absent) if model not in (*changed, *forced)]

    if report.command == "record":
        if models(lambda r: r.change in ("new", "updated")):
            yield "Commit the goldens; then check against them with", ["run", *again]
    elif pictures and not report.panels and models(lambda r: r.status in ("pass", "fail")):
        yield "To see the pictures", ["run", *same, "--html", "report.html"]
    if absent:
        yield (
            "To record the missing or stale goldens",
            ["record", *_narrowed(absent, section, again)],
        )
    if changed and report.command == "run":
        yield "To accept or reject the changes one by one", ["review", *again]
        yield "If the change is intended", ["record", *_narrowed(changed, section, again)]
    for when, names in (
        ("If the lower scores are intended", worse),
        ("To start a new baseline, if you trust these weights", restarted),
    ):
        if names:
            yield when, ["record", *_narrowed(names, section, again), "--force"]


def _differs(result: Result) -> bool:
    """Whether a comparison failed. A skip under --strict fails too, but compared nothing."""
    return (
        result.status == "fail"
        and bool(result.metrics or result.causes)
        and result.reason != "strict"
    )


def _is_broken(result: Result) -> bool:
    if result.status != "fail":
        return result.status == "error"
    return result.kind == "absolute" or None in result.metrics.values()


def _narrowed(models: list[str], section: SuiteSection, arguments: list[str]) -> list[str]:
    """`arguments`, narrowed by -k to `models` and those with a checkpoint, which must load."""
    named = [word.partition("=")[0] for flag, word in pairwise(arguments) if flag == "--checkpoint"]
    terms = [_keyword_for(model, section.results) for model in dict.fromkeys([*models, *named])]
    if None in terms:
        return arguments
    expression = " or ".join(term for term in terms if term)
    if "-k" not in arguments[:-1]:
        return [*arguments, "-k", expression]
    at = arguments.index("-k") + 1
    if arguments[at] == expression:
        return arguments
    return [*arguments[:at], f"({arguments[at]}) and ({expression})", *arguments[at + 1 :]]


def _keyword_for(model: str, results: list[Result]) -> str | None:
    """An expression for this model alone: -k matches any part of an id, in any case."""
    if not _IDENTIFIER.fullmatch(model):
        return None

    def also_matched(term: str) -> list[str]:
        others = (r for r in results if r.model != model and term.lower() in r.id.lower())
        return list(dict.fromkeys(result.model for result in others))

    if model not in _OPERATORS and not also_matched(model):
        return model
    other_models = also_matched(f"{model}::")
    if not all(
        _IDENTIFIER.fullmatch(r) and not model.lower().endswith(r.lower()) for r in other_models
    ):
        return None
    return " and not ".join(f"{name}::" for name in (model, *other_models))
