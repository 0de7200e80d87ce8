"""A scorecard's columns: their titles, meanings and cells, alike in every format."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from vitcheck.reports import words
from vitcheck.results import Card, Report, Score
from vitcheck.scoring import ranking
from vitcheck.scoring.metric import Metric, of_score

INTERVALS = "± is half the width of the 95% interval over images."
COSTS = ("parameters", "file size", "ms an image")
ROLES = {
    "reference": "The first model, which the others must not be worse than.",
    "baseline": "A model to compare with, such as the weights that the student started from.",
    "untrained": "The student's network with random weights: the score of having learnt nothing.",
}
_CHANGES = {
    "change": "The main score less the reference's, with half its paired 95% interval.",
    "lost": "Objects or images that only the reference gets right.",
    "gained": "Those that only this model gets right.",
}


def _measured(cards: Sequence[Card]) -> list[Metric]:
    students = [card for card in cards if card.role == "student"]
    keys = dict.fromkeys(key for card in (*students, *cards) for key in card.scores)
    return [of_score(key) for key in keys]


def of(cards: Sequence[Card]) -> dict[str, Metric]:
    """The columns that some card has."""
    return {m.key: m for m in _measured(cards) if m.column or m.ranks or m.percent}


def deciding(cards: Sequence[Card]) -> dict[str, Metric]:
    """The score that ranks the students, any other that gave one its verdict, and their gains."""
    students = [card for card in cards if card.role == "student"]
    measured = {metric.key: metric for metric in _measured(cards)}
    ranked = ranking.main_score(students)
    keys = [ranked and ranked.key, *(card.main_score for card in students)]
    mains = [measured[key] for key in keys if key in measured] or list(of(cards).values())[:1]
    floors = {key for card in students for key in card.limits}
    found = {}
    for main in mains:
        found[main.key] = main
        for key, each in measured.items():
            beside = each.gates or (each.column and key in floors)
            beside = main.has_gain if each.name == "gain" else beside
            if each.check == main.check and beside:
                found[key] = each
    return found


def meanings(shown: Mapping[str, Metric]) -> list[tuple[str, str]]:
    """Each definition once, after the titles of the columns that share it."""
    titles: dict[str, list[str]] = {}
    for column in shown.values():
        titles.setdefault(column.meaning, []).append(column.title)
    return [(", ".join(names), meaning) for meaning, names in titles.items() if meaning]


def roles(cards: Sequence[Card]) -> list[tuple[str, str]]:
    """What the rows that are no students stand for."""
    return [(role, text) for role, text in ROLES.items() if any(c.role == role for c in cards)]


def number(value: float, column: Metric) -> str:
    return f"{value:.0%}" if column.percent else f"{value:.2f}"


def cell(score: Score | None, column: Metric) -> str:
    if score is None:
        return "-"
    if column.percent or score.low is None or score.high is None or score.low == score.high == 1:
        return number(score.value, column)
    return f"{score.value:.2f} ±{(score.high - score.low) / 2:.2f}"


def changes(cards: Sequence[Card]) -> dict[str, list[str]]:
    """Beside a reference: by title, each row's change of the main score, and its objects."""
    if not any(card.role == "reference" for card in cards):
        return {}
    found = {
        "change": [_change(card.change.get(card.main_score or "")) for card in cards],
        "lost": ["-" if card.lost is None else f"{card.lost:,}" for card in cards],
        "gained": ["-" if card.gained is None else f"{card.gained:,}" for card in cards],
    }
    return {title: cells for title, cells in found.items() if set(cells) != {"-"}}


def change_meanings(cards: Sequence[Card]) -> list[tuple[str, str]]:
    return [(title, _CHANGES[title]) for title in changes(cards)]


def _change(score: Score | None) -> str:
    if score is None or score.low is None or score.high is None:
        return "-"
    return f"{score.value:+z.3f} ±{(score.high - score.low) / 2:.3f}"


def costs(cards: Sequence[Card], titles: Collection[str] = COSTS) -> dict[str, list[str]]:
    """By title, each row's cell. A results file has none of them."""
    found = zip(COSTS, zip(*map(_costs, cards), strict=True), strict=True)
    return {title: [*cells] for title, cells in found if title in titles and set(cells) != {"-"}}


def _costs(row: Card) -> list[str]:
    return [
        words.parameters(row.parameters) if row.parameters else "-",
        f"{words.number(row.file_bytes / 1e6)} MB" if row.file_bytes else "-",
        words.number(row.seconds_per_image * 1000) if row.seconds_per_image else "-",
    ]


def teacher_line(report: Report) -> str | None:
    names = [row.model for row in report.scorecard if row.role == "teacher"]
    info = next((model for model in report.models if model.name in names), None)
    if info is None:
        return None
    return f"The teacher is {words.model_facts(info.model_copy(update={'name': ''}))}."


def detailed(report: Report) -> Card | None:
    """The student that a page shows in detail: the best, or else the one that came nearest."""
    return next(iter(ranking.order(report.graded) or report.graded), None)


def model_notes(report: Report) -> list[str]:
    """The models' notes, each once. Where a checkpoint was found is left to `--verbose`."""
    owners: dict[str, list[str]] = {}
    for model in report.models:
        for note in model.note_details:
            if note.reason not in ("checkpoint", "assumed_preprocessing"):
                owners.setdefault(note.text, []).append(model.name)
    assumed = [
        m.name
        for m in report.models
        if any(n.reason == "assumed_preprocessing" for n in m.note_details)
    ]
    if assumed:
        owners["its usual preprocessing was assumed (--verbose shows it)"] = assumed
    everyone, told = {model.name for model in report.models}, dict[str, list[str]]()
    for text, names in owners.items():  # so that a long name is not repeated
        whom = "every model" if names[1:] and {*names} == everyone else words.whom(names)
        told.setdefault(whom, []).append(text)
    return [f"{whom}: " + "\n".join(texts) for whom, texts in told.items()]
