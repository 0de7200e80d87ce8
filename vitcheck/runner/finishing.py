"""After a model's last batch: its tasks are measured and judged, and its checks give results."""

from __future__ import annotations

from collections.abc import Iterable

from vitcheck.checks.base.check import Check, CheckContext
from vitcheck.gates import judging
from vitcheck.gates.gate import Gate
from vitcheck.results import Result
from vitcheck.runner.collector import ResultCollector
from vitcheck.runner.references import ReferencePlan, teacher_check
from vitcheck.runner.running import RunningCheck, RunningChecks


def finish(
    checks: RunningChecks,
    collector: ResultCollector,
    context: CheckContext,
    plan: ReferencePlan,
    *,
    reported: bool,
) -> None:
    """Tasks are measured and judged first, since their scores outrank a check's heuristics."""

    def still_running() -> list[RunningCheck]:
        return [each for each in checks if each.collector is collector]

    measured: dict[Gate, RunningCheck] = {}
    for running in still_running():
        with checks.guard(collector, running.items):
            if running.gate and running.fed and running.gate.measure():
                measured[running.gate] = running
    spec, card = context.model.spec, judging.card_of(context.model.spec.name, measured)
    beside = {gate: plan.cards(each.items) for gate, each in measured.items()}
    references = plan.cards(each.items[0] for each in measured.values())
    for gate, running in measured.items():
        with checks.guard(collector, running.items):
            gate.hold(card, references)

    is_student, verdicts = teacher_check(spec) is not None, {}
    if reported and not spec.reference:
        if is_student and "teacher.content_cka" in card.scores:
            verdicts = judging.as_student(measured, card, references)
        else:
            verdicts = judging.task_by_task(spec.name, beside)
    context.shown_trained_by = judging.shown_trained_by(card, references, verdicts)

    for running in sorted(still_running(), key=lambda each: each.gate is not None):
        with checks.guard(collector, running.items):
            if not running.fed:
                _add(checks, running, ())
            elif isinstance(running.check, Check):
                _add(checks, running, running.check.finish())
            elif own := running.gate:
                statuses = [result.status for result in collector.verdicts.values()]
                statuses += [gate.finding.status for gate in measured]
                broken = is_student and "fail" in statuses
                collector.measurements[own.task.spec.name] = own.measured
                _add(checks, running, [own.result(verdicts.get(own), broken=broken)])


def _add(checks: RunningChecks, running: RunningCheck, found: Iterable[Result]) -> None:
    results, collector = list(found), running.collector
    checks.notes += running.check.notes
    if running.unread and not running.check.per_image:
        more = f" (and {len(running.unread) - 1} more)" if running.unread[1:] else ""
        # A failure on the other images still stands in the way of `record`.
        failed = any(result.status == "fail" for result in results)
        why = f"{running.unread[0]}{more}"
        collector.add_all(running.items, "error", "limit" if failed else "unreadable_image", why)
    for result in results:
        collector.add(result)
    collector.add_all(running.items, "error", "check_error", "the check gave no verdict")
