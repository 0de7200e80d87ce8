"""Joining the reports of shards or of pytest's workers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from vitcheck.errors import UsageError
from vitcheck.results import Report


def merge_shards(reports: Sequence[Report]) -> Report:
    """One report from all the shards of a run, or from whole runs that do not overlap."""
    if len({report.command for report in reports}) != 1:
        raise UsageError("these are not the reports of one command")
    if any(report.shard for report in reports):
        reports = _in_order(reports)
    given = Counter((r.suite, r.id) for report in reports for r in report.results)
    for (suite, name), times in given.items():
        if times > 1:
            raise UsageError(f"{name} of {suite} is in {times} of these reports; give each once")
    return join(reports)


def _in_order(reports: Sequence[Report]) -> list[Report]:
    """Each shard exactly once: part of a run could pass where the whole fails."""
    shards = [report.shard for report in reports if report.shard]
    if len(shards) < len(reports) or len({(shard.count, shard.plan) for shard in shards}) > 1:
        raise UsageError(
            "these are not shards of one run: their suites, selection, --checkpoint or count differ"
        )
    found, count = Counter(shard.index for shard in shards), shards[0].count
    if twice := [index for index, times in found.items() if times > 1]:
        raise UsageError(f"shard {twice[0]}/{count} is given twice")
    if absent := [f"{index}/{count}" for index in range(1, count + 1) if index not in found]:
        raise UsageError(f"missing shard {', '.join(absent)}; without it there is no verdict")
    return sorted(reports, key=lambda report: report.shard.index if report.shard else 0)


def join(reports: Sequence[Report]) -> Report:
    environment: dict[str, dict[str, None]] = {}
    for report in reports:
        for name, value in report.environment.items():
            environment.setdefault(name, {})[value] = None
    return Report(
        command=reports[0].command,
        results=tuple(result for report in reports for result in report.results),
        # A teacher may have been loaded in several places.
        models=tuple(
            {
                (model.suite, model.name): model for report in reports for model in report.models
            }.values()
        ),
        panels=tuple(
            {(p.suite, p.model, p.image): p for report in reports for p in report.panels}.values()
        ),
        ranking=reports[0].ranking if len(reports) == 1 else (),
        environment={name: ", ".join(values) for name, values in environment.items()},
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        invocations={
            name: words for report in reports for name, words in report.invocations.items()
        },
        seconds=max(report.seconds for report in reports),
        interrupted=any(report.interrupted for report in reports),
    )
