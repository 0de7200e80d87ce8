"""A scorecard's columns: their titles, meanings and cells, alike in every format."""

from __future__ import annotations

from dataclasses import dataclass

from vitcheck.reports import glossary, words
from vitcheck.results import SCORES, Report, Score, ScorecardRow, Status


@dataclass(frozen=True)
class Column:
    title: str
    meaning: str
    percent: bool = False


_TITLES = {
    "image_fidelity": "image fidelity",
    "patch_fidelity": "patch fidelity",
    "mean_patch_fidelity": "mean-patch fidelity",
    "knn_accuracy": "k-NN accuracy",
    "knn_retention": "k-NN kept",
    "linear_accuracy": "linear accuracy",
    "linear_retention": "linear kept",
    "miou": "segmentation mIoU",
    "miou_retention": "mIoU kept",
}
COLUMNS = {
    name: Column(_TITLES[name], glossary.MEANINGS[check][metric], percent=metric == "retention")
    for name, (check, metric) in SCORES.items()
}
INTERVALS = "± is half the width of the 95% interval over images."
COSTS = ("parameters", "file size", "ms an image")


def scored(report: Report) -> dict[str, Column]:
    """The columns that some row has."""
    return {
        name: column
        for name, column in COLUMNS.items()
        if any(name in row.scores for row in report.scorecard)
    }


def number(value: float, column: Column) -> str:
    return f"{value:.0%}" if column.percent else f"{value:.2f}"


def cell(score: Score | None, column: Column) -> str:
    if score is None:
        return "-"
    if column.percent or score.low is None or score.high is None or score.low == score.high == 1:
        return number(score.value, column)
    return f"{score.value:.2f} ±{(score.high - score.low) / 2:.2f}"


def costs(row: ScorecardRow) -> list[str]:
    """The cells under `COSTS`."""
    return [
        words.parameters(row.parameters) if row.parameters else "-",
        f"{words.number(row.file_bytes / 1e6)} MB" if row.file_bytes else "-",
        words.number(row.seconds_per_image * 1000) if row.seconds_per_image else "-",
    ]


def cells(report: Report, row: ScorecardRow) -> list[str]:
    return [
        *(cell(row.scores.get(name), column) for name, column in scored(report).items()),
        *costs(row),
    ]


def status(report: Report, row: ScorecardRow) -> Status | None:
    """A student that could not be scored has not been shown to fail."""
    unread = any(r.model == row.model and r.status == "error" for r in report.results)
    return "error" if unread and row.verdict else row.verdict


def teacher_line(report: Report) -> str | None:
    names = [row.model for row in report.scorecard if row.role == "teacher"]
    info = next((model for model in report.models if model.name in names), None)
    if info is None:
        return None
    return f"The teacher is {words.model_facts(info.model_copy(update={'name': ''}))}."


def best_student(report: Report) -> ScorecardRow | None:
    """The one that a page shows in detail: the first-placed, else the last."""
    students = [row for row in report.scorecard if row.role == "student"]
    first = {rank.name for rank in report.ranking if rank.place == 1}
    return next((row for row in reversed(students) if row.model in first or not first), None)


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
    return [f"{words.listed(names, 3)}: {text}" for text, names in owners.items()]
