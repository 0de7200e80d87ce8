"""One failure in full: what, how much, why, and its pictures."""

from __future__ import annotations

from collections.abc import Iterable

from rich.text import Text

from vitcheck.reports import answers, glossary, groups, words
from vitcheck.reports.terminal import drawing
from vitcheck.reports.terminal.layout import STYLES, TerminalLayout, indent, name, pad, paragraphs
from vitcheck.results import Result, Status

_INDENT = 6
_MOST_OTHERS = 5

Definition = tuple[str, str]


def explain(
    group: groups.ResultGroup,
    screen: TerminalLayout,
    *,
    pictures: bool = True,
    every: bool = False,
    defined: set[Definition] | None = None,
) -> list[Text]:
    """The worst result of a group, then a line for each of the others (a few, or `every`).

    `defined` collects the metrics that a report has explained, so that it explains each once.
    """
    worst = group.worst
    inner = screen.inset(_INDENT)
    badge = _badge(groups.badge(worst), worst.status)
    heading = screen.prose(words.printable(group.title), "bold", lead=badge)
    said = [line for text in (words.finding(worst), *worst.causes) for line in inner.prose(text)]
    terms = definitions([worst, *group.others[: None if every else _MOST_OTHERS]])
    if defined is not None:
        terms = [term for term in terms if term not in defined]
        defined.update(terms)
    blocks = [
        said,
        legend(terms, inner),
        *(evidence(group, inner) if pictures else []),
        _others(group, inner, every),
    ]
    return heading + indent(paragraphs(blocks), _INDENT)


def _badge(word: str, status: Status) -> Text:
    return pad(Text.assemble((word, STYLES[status]), " "), _INDENT)


def answer(found: answers.ModelAnswer, screen: TerminalLayout) -> list[Text]:
    """A whole model's verdict, and under it why."""
    heading = screen.prose(words.printable(found.text), lead=_badge(found.badge, found.status))
    why = [line for sentence in found.causes for line in screen.inset(_INDENT).prose(sentence)]
    return heading + indent(why, _INDENT)


def definitions(results: Iterable[Result]) -> list[Definition]:
    """What each metric that failed means."""
    return glossary.entries((r.check, name) for r in results for name in words.broken(r))


def legend(terms: Iterable[Definition], screen: TerminalLayout) -> list[Text]:
    return [
        line
        for term, text in terms
        for line in screen.prose(text, "dim", lead=name(f"{term}: ", "dim"))
    ]


def evidence(group: groups.ResultGroup, screen: TerminalLayout) -> list[list[Text]]:
    found = group.evidence
    expected, seen = groups.sides(group.worst)
    pictures = {expected: found.golden, seen: found.new, "difference": found.difference}
    maps = drawing.maps({title: p for title, p in pictures.items() if p}, screen)
    scale = [drawing.difference_legend(screen)] if found.difference else []
    patches = screen.prose(words.worst_patches(found.worst_patches), "dim")
    return [
        drawing.bars(found.golden_predictions, group.predictions, screen),
        maps + scale + (patches if found.worst_patches else []),
        drawing.depth_chart(found.depth, found.begins, screen),
    ]


def _others(group: groups.ResultGroup, screen: TerminalLayout, every: bool) -> list[Text]:
    if not group.others:
        return []
    shown = group.others if every else group.others[:_MOST_OTHERS]
    titles = [name(groups.short_title(result), "bold") for result in shown]
    column = min(max(title.cell_len for title in titles), screen.width // 3)
    lines = [Text(group.others_title, "dim")]
    for title, result in zip(titles, shown, strict=True):
        lead = Text.assemble(pad(title, column), "  ")
        said, broken = result.finding, words.broken(result)
        if not every and broken and lead.cell_len + len(said) > screen.width:
            value = words.number(result.metrics[broken[0]])
            said = f"{broken[0]} {value}, {words.limits(result, broken[0])}; ..."
        lines += screen.prose(said, lead=lead)
    if hidden := len(group.others) - len(shown):
        lines.append(Text(f"and {hidden} more, which --verbose lists", "dim"))
    return lines
