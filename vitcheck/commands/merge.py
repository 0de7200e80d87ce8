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
    given = Counter(
        (r.suite, r.id) for report in reports for r in report.results if r.reason != "unused_golden"
    )
    for (suite, name), times in given.items():
        if times > 1:
            raise UsageError(f"{name} of {suite} is in {times} of these reports; give each once")
    joined = join(reports)
    if reports[0].shard:
        return joined
    # What one whole run left out, another may have checked.
    left = {}
    for suite in joined.deselected:
        counts = [sum(r.suite == suite for r in report.results) for report in reports]
        whole = max(
            n + each.deselected.get(suite, 0) for n, each in zip(counts, reports, strict=True)
        )
        left[suite] = max(0, whole - sum(counts))
    return joined.model_copy(update={"deselected": left})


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
    shared: dict[str, str] = {}
    for report in reports:
        # Reports of the first release give the precision only with their environment.
        known = {"--precision": used} if (used := report.environment.get("precision")) else {}
        for name, value in (known | (report.shard.inputs if report.shard else {})).items():
            if shared.setdefault(name, value) != value:
                raise UsageError(f"these are not shards of one run: they differ in {name}")
    return sorted(reports, key=lambda report: report.shard.index if report.shard else 0)


def join(reports: Sequence[Report]) -> Report:
    environment: dict[str, dict[str, None]] = {}
    for report in reports:
        for name, value in report.environment.items():
            environment.setdefault(name, {})[value] = None
    results = [result for report in reports for result in report.results]
    # Every part of a run reports the same unused goldens.
    unused = {(r.suite, r.id): r for r in results if r.reason == "unused_golden"}
    deselected: dict[str, int] = {}
    for suite, count in (pair for report in reports for pair in report.deselected.items()):
        deselected[suite] = min(count, deselected.get(suite, count))
    if len(reports) == 1 and reports[0].scorecard:
        return reports[0]
    # A teacher may have been loaded in several places.
    models = {(m.suite, m.name): m for report in reports for m in report.models}
    panels = {(p.suite, p.model, p.image): p for report in reports for p in report.panels}
    return Report(
        command=reports[0].command,
        results=(*(r for r in results if r.reason != "unused_golden"), *unused.values()),
        caveats=tuple(dict.fromkeys(caveat for report in reports for caveat in report.caveats)),
        students=tuple(dict.fromkeys(key for report in reports for key in report.students)),
        deselected=deselected,
        models=tuple(models.values()),
        panels=tuple(panels.values()),
        environment={name: ", ".join(values) for name, values in environment.items()},
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        invocations={
            name: words for report in reports for name, words in report.invocations.items()
        },
        seconds=max(report.seconds for report in reports),
        interrupted=any(report.interrupted for report in reports),
    )
