"""What a terminal can show, and how lines are fitted to it."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, replace

from rich.console import Console
from rich.text import Text

from vitcheck.reports import words
from vitcheck.results import Status

STYLES: dict[Status, str] = {
    "pass": "green",
    "fail": "bold red",
    "error": "bold magenta",
    "missing": "yellow",
    "stale": "yellow",
    "skip": "dim",
}
_WIDEST = 100  # longer lines of prose are hard to read


@dataclass(frozen=True)
class TerminalLayout:
    width: int = 80
    colour: bool = False
    """Whether there are enough colours to paint a map."""
    unicode: bool = False

    @classmethod
    def of(cls, console: Console) -> TerminalLayout:
        colour = console.color_system in ("256", "truecolor") and not console.no_color
        return cls(min(console.width, _WIDEST), colour, not console.options.ascii_only)

    def inset(self, columns: int) -> TerminalLayout:
        return replace(self, width=max(self.width - columns, 24))

    def prose(self, text: str, style: str = "", *, lead: Text | None = None) -> list[Text]:
        """`text`, wrapped. `lead` starts its first line, and the others hang under that."""
        lead = lead or Text()
        hang = lead.cell_len if lead.cell_len <= self.width * 2 // 5 else 2
        # A path or a name stays whole, so that it can be copied and searched for.
        wrapper = textwrap.TextWrapper(self.width, break_long_words=False, break_on_hyphens=False)
        wrapper.subsequent_indent = " " * hang
        wrapped: list[Text] = []
        for line in words.lines(text):
            wrapper.initial_indent = " " * (hang if wrapped else lead.cell_len)
            parts = wrapper.wrap(line.replace(" ±", "\0±"))  # a figure keeps its interval
            wrapped += [Text(part.replace("\0", " "), style) for part in parts]
        first = wrapped[0].plain[lead.cell_len :] if wrapped else ""
        return [Text.assemble(lead, (first, style)), *wrapped[1:]] if first or lead else []


def indent(lines: Iterable[Text], columns: int) -> list[Text]:
    return [Text.assemble(" " * columns, line) for line in lines]


def pad(text: Text, columns: int) -> Text:
    return Text.assemble(text, " " * (columns - text.cell_len))


def name(text: str, style: str = "") -> Text:
    """A name as it was typed: never read as markup or emoji."""
    return Text(words.printable(text), style)


def paragraphs(blocks: Iterable[list[Text]]) -> list[Text]:
    """The blocks that hold anything, with an empty line between them."""
    return [line for block in blocks if block for line in (Text(), *block)][1:]


def show(lines: Iterable[Text], console: Console) -> None:
    trimmed = [line.copy() for line in lines]
    for line in trimmed:
        line.rstrip()
    # Soft wrapping leaves long lines to the terminal, so a command can be copied whole.
    console.print(Text("\n").join(trimmed), soft_wrap=True)
