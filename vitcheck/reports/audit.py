"""An audit's reports: the terminal, JSON and one HTML page."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.text import Text

from vitcheck.reports import save, words
from vitcheck.reports.json import encode
from vitcheck.reports.terminal.layout import STYLES, TerminalLayout, name, paragraphs, show
from vitcheck.reports.terminal.tables import lay_out
from vitcheck.results import Status
from vitcheck.results.audit import (
    AuditReport,
    ChangeResult,
    CheckOutcome,
    ExtremeValue,
    ModelAudit,
    Outcome,
    ThresholdMargin,
)

_STATUSES: dict[Outcome, Status] = {
    "caught": "pass",
    "passed": "pass",
    "missed": "fail",
    "false alarm": "fail",
    "error": "error",
    "same output": "skip",
    "not applicable": "skip",
}
_BASELINES = {
    "fail": "fails on the unchanged model, and so catches nothing",
    "error": "could not run",
    "skip": "skipped",
}


def write(audit: AuditReport, *, json: Path | None = None, html: Path | None = None) -> None:
    """Write each report that is given a path. One that fails does not cost the other."""
    renderers = {"json": render_json, "html": render_html}
    save({"json": json, "html": html}, lambda kind: renderers[kind](audit))


def render_json(audit: AuditReport) -> str:
    summary = {outcome.replace(" ", "_"): count for outcome, count in audit.counts.items()}
    summary |= {"exit_code": audit.exit_code, "ok": audit.ok}
    return encode({"summary": summary, **audit.model_dump(mode="json")})


def render_html(audit: AuditReport) -> str:
    from vitcheck.reports.pages import render_template

    return render_template(
        "audit.html", audit=audit, wording=sys.modules[__name__], statuses=_STATUSES
    )


def verdict(audit: AuditReport) -> str:
    return ("PASSED", "FAILED", "ERROR")[audit.exit_code]


def outcome(audit: AuditReport) -> str:
    counts = audit.counts
    parts = [
        f"{words.counted(counts['caught'], 'fault')} caught, {counts['missed']} missed",
        f"{words.counted(counts['passed'], 'harmless change')} passed, "
        + words.counted(counts["false alarm"], "false alarm"),
    ]
    if not any(counts[each] for each in ("caught", "missed", "passed", "false alarm")):
        parts = ["no change was judged"]
    if errors := counts["error"] + audit.baselines("error"):
        parts.append(words.counted(errors, "error"))
    if failing := audit.baselines("fail"):
        parts.append(f"the unchanged model fails {words.counted(failing, 'check')}")
    return "; ".join(parts) + "."


def legend(audit: AuditReport) -> str:
    return (
        "The effect is the largest relative change of a full output on any image. A fault "
        f"whose effect is at most {audit.fp32_noise:g} (fp32 noise) leaves the same output, and is "
        "neither caught nor missed. Room is how many times further the mildest fault moves a "
        "metric than the worst harmless change does. A default limit has a row for each set of "
        "conditions; a limit that the suite states holds under all."
    )


def passing_checks(model: ModelAudit) -> list[str]:
    return [each.check for each in model.baseline if each.status == "pass"]


def unusable_checks(model: ModelAudit) -> list[tuple[Status, str, str]]:
    """The checks that did not pass on the unchanged model, those with one reason together."""
    groups: dict[tuple[Status, str], list[str]] = {}
    for each in model.baseline:
        if each.status != "pass":
            groups.setdefault((each.status, each.message), []).append(each.check)
    return [
        (status, f"{', '.join(checks)} {_BASELINES[status]}", message)
        for (status, message), checks in groups.items()
    ]


def effect(row: ChangeResult) -> str:
    return "" if row.effect is None else f"{row.effect:.2g}"


def why(row: ChangeResult) -> str:
    """What lies behind a miss, a false alarm or an error."""
    if row.outcome == "missed":
        return f"{row.description}; effect {effect(row)}."
    alarms = [
        f"{c}: {cell.finding}" for c, cell in row.checks.items() if cell.outcome == row.outcome
    ]
    return row.reason or f"{row.description}. {'; '.join(alarms)}"


def value(number: float) -> str:
    """An SSIM of 0.999997 keeps the digits that part it from 1."""
    if 0.99 < number < 1:
        return f"{number:.{min(7, 1 - math.floor(math.log10(1 - number)))}g}"
    return words.number(number) if abs(number) >= 0.01 else f"{number:.2g}"


def extreme(found: ExtremeValue | None) -> str:
    return value(found.value) if found else "-"


def room(margin: ThresholdMargin) -> str:
    if margin.room is None:
        return "-"
    if margin.room <= 1:
        return "none"
    return ">999x" if margin.room > 999 else f"{margin.room:.{int(margin.room < 10)}f}x"


def advice_sentences(model: ModelAudit) -> list[str]:
    """What the advice fixes for this model, and what no threshold can."""
    remedy, sentences = model.remedy, []
    if remedy is None:
        return []
    if remedy.edits:
        sentences.append(f"By the measured metrics, the advice fixes {', '.join(remedy.mended)}.")
    if added := [edit.check for edit in remedy.edits if edit.threshold is None]:
        sentences.append(
            "The model's golden checks cannot catch every miss at any threshold, so the advice "
            "adds "
            f"{' and '.join(added)}. Other weights will then fail; run `vitcheck record` first."
        )
    if remedy.remaining:
        sentences.append(f"No threshold can fix {', '.join(remedy.remaining)}.")
    return sentences


def print_audit(audit: AuditReport, console: Console) -> None:
    show(paragraphs(_blocks(audit, TerminalLayout.of(console))), console)


def _blocks(audit: AuditReport, screen: TerminalLayout) -> Iterator[list[Text]]:
    yield [Text.assemble(("Audit of ", "dim"), name(audit.suite, "bold"))]
    for model in audit.models:
        facts = words.printable(words.model_facts(model.info)) if model.info else "not loaded"
        yield screen.prose(facts, "dim", lead=Text.assemble(name(model.name, "bold"), "  "))
        for status, heading, message in unusable_checks(model):
            lead = Text(f"{status.upper():6}", STYLES[status])
            yield screen.prose(f"{heading}:\n{message}", lead=lead)
        if model.rows:
            yield _changes(model, screen)
        if model.rows and model.margins:
            yield _margins(model, screen)
        yield [
            line
            for row in model.rows
            if _STATUSES[row.outcome] in ("fail", "error")
            for line in screen.prose(f"{row.change}: {why(row)}", lead=_lead(row.outcome))
        ]
        yield [line for sentence in advice_sentences(model) for line in screen.prose(sentence)]
    if any(model.rows for model in audit.models):
        yield screen.prose(legend(audit), "dim")
    yield [line for note in audit.notes for line in screen.prose(note, lead=Text("Note: ", "dim"))]
    if audit.advice:
        yield screen.prose(f"{words.printable(audit.advice.where)}:")
        yield [name(line, "cyan") for line in audit.advice.yaml.splitlines()]
    lead = Text(f"{verdict(audit)}: ", "bold green" if audit.ok else "bold red")
    yield screen.prose(outcome(audit), lead=lead)


def _lead(found: Outcome) -> Text:
    return Text(f"{found.upper()}  ", STYLES[_STATUSES[found]])


def _changes(model: ModelAudit, screen: TerminalLayout) -> list[Text]:
    checks = passing_checks(model)
    rows = [[name(heading, "dim") for heading in ("change", "outcome", "effect", *checks)]]
    for row in model.rows:
        cells = [_cell(row.checks.get(check)) for check in checks]
        outcome = Text(row.outcome, STYLES[_STATUSES[row.outcome]])
        rows.append([Text(row.change), outcome, Text(effect(row)), *cells])
    return lay_out(rows, screen)


def _cell(cell: CheckOutcome | None) -> Text:
    short = {"caught": "caught", "passed": "pass", "false alarm": "alarm", "error": "error"}
    if cell and cell.outcome in short:
        return Text(short[cell.outcome], STYLES[_STATUSES[cell.outcome]])
    return Text("-" if cell else "", "dim")


def _margins(model: ModelAudit, screen: TerminalLayout) -> list[Text]:
    header = [
        ("", "", "worst", "mildest", "", "faults"),
        ("threshold", "limit", "harmless", "fault", "room", "caught"),
    ]
    rows = [[Text(heading, "dim") for heading in line] for line in header]
    last = ""
    for margin in model.margins:
        title = f"{margin.check}.{margin.threshold}"
        wider = f"  with {margin.worst_harmless.change}"
        cells = (
            f"{margin.limit:g}",
            extreme(margin.worst_harmless),
            extreme(margin.mildest_fault),
            room(margin),
            f"{margin.catches}/{margin.faults}",
        )
        rows.append([name(wider, "dim") if title == last else name(title), *map(Text, cells)])
        last = title
    return lay_out(rows, screen)
