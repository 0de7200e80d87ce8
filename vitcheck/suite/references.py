"""What a suite's models say of each other: teachers, `golden_of`, and clashing names."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping

from vitcheck.errors import suggest
from vitcheck.files.names import file_name
from vitcheck.spec import ModelSpec
from vitcheck.suite.document import Key, SuiteDocument


def verify(models: Mapping[str, ModelSpec], document: SuiteDocument) -> None:
    folders: dict[str, str] = {}
    for name, model in models.items():
        if (other := folders.setdefault(file_name(name).casefold(), name)) != name:
            document.complain(
                ("models", name),
                f"it differs from {other!r} only in case, so on macOS and Windows they would share "
                "goldens; rename one",
            )
        _verify_names(model, models, document)
        _verify_judged(model, document)
    if not document.problems:
        _verify_order(models, document)


def _verify_names(
    model: ModelSpec, models: Mapping[str, ModelSpec], document: SuiteDocument
) -> None:
    key: Key = ("models", model.name)
    uses: list[tuple[Key, str | None]] = [((*key, "golden_of"), model.golden_of)]
    uses.append(((*key, "started_from"), model.started_from))
    for check in model.checks:
        own, shared = (*key, "checks", check.name), ("checks", check.name)
        inherited = own not in document.lines and shared in document.lines
        uses.append((shared if inherited else own, check.teacher))
    for place, other in uses:
        if other == model.name:
            document.complain(
                place,
                f"{other!r} compared with itself always passes; name another model, or make it "
                "`reference: true`",
            )
        elif other and other not in models:
            document.complain(place, f"unknown model {other!r}. {suggest(other, models)}")
    if (start := models.get(model.started_from or "")) and not model.reference:
        if not start.reference or start.name in model.teachers:
            problem = f"{start.name!r} must be a model of its own, with `reference: true`"
            document.complain((*key, "started_from"), problem)
        if not any(check.implementation.ranks_by for check in model.checks):
            problem = "no check scores this model; give it `teacher`, `knn` or another that does"
            document.complain((*key, "started_from"), problem)
    original = models.get(model.golden_of or "")
    if original and original is not model and (original.golden_of or original.reference):
        document.complain((*key, "golden_of"), f"{original.name!r} has no goldens of its own")


def _verify_judged(model: ModelSpec, document: SuiteDocument) -> None:
    """A probe with no floor and no baseline could not fail, but for a student's verdict."""
    if not model.golden_of and any(check.name == "agreement" for check in model.checks):
        problem = "`agreement` compares a copy with its original; name that with `golden_of`"
        document.complain(("models", model.name), problem)
    student = any(check.name == "teacher" for check in model.checks)
    for check in model.checks:
        unjudged = getattr(check.options, "ratchet", None) is False and not check.options.floors()
        own_head = any(metric.own_head for metric in check.implementation.metrics)
        if unjudged and not (student or own_head or model.started_from):
            problem = f"nothing would judge {check.name}; give it a floor, or drop `ratchet: false`"
            document.complain(("models", model.name), problem)


def _verify_order(models: Mapping[str, ModelSpec], document: SuiteDocument) -> None:
    needs = {
        name: sorted(model.teachers | ({model.golden_owner} - {name}))
        for name, model in models.items()
    }
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        problem = f"models depend on each other in a circle: {' -> '.join(cycle)}"
        document.complain(("models", cycle[0]), problem)
