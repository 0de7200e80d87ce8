"""What a report says of each model beside its verdicts."""

from __future__ import annotations

from collections.abc import Iterable

from rich.text import Text

from vitcheck.reports import summary
from vitcheck.reports.terminal.layout import TerminalLayout, indent, name, pad


def describe(section: summary.SuiteSection, screen: TerminalLayout) -> list[Text]:
    lines = []
    for model in section.profiles:
        lines += screen.prose(model.facts, "dim", lead=name(f"{model.name}  ", "bold"))
        for label, text in model.remarks:
            lead = pad(name(f"{label} ", "yellow" if label == "note" else "green"), 9)
            lines += indent(screen.inset(2).prose(text, lead=lead), 2)
    return lines


def notes(texts: Iterable[str], screen: TerminalLayout, label: str = "NOTE") -> list[Text]:
    lead = pad(Text(label, "yellow"), 6)
    return [line for text in texts for line in screen.prose(text, lead=lead)]
