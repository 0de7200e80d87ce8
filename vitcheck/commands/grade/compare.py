"""`compare`: models side by side on the same images, with no suite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from vitcheck.commands import scorer
from vitcheck.commands.grade import arguments, labels
from vitcheck.commands.grade.lineup import Lineup
from vitcheck.commands.scorer import Conditions
from vitcheck.data import SAMPLE_SIZE, datasets
from vitcheck.data.images import SAMPLES
from vitcheck.results import Report
from vitcheck.spec import StrPath


@datasets.reading_once()
def compare(
    a: str,
    b: str,
    *,
    images: Sequence[str] | None = None,
    teacher: str | None = None,
    train: StrPath | None = None,
    label: str | None = None,
    by: str | None = None,
    max_images: int = SAMPLE_SIZE,
    ignore_index: int | None = None,
    size: int | str | Sequence[int] | None = None,
    **conditions: Unpack[Conditions],
) -> Report:
    """Score two models, each `SOURCE` or `SOURCE=CHECKPOINT`, and say how far they agree."""
    given = images or SAMPLES
    only = given[0] if len(given) == 1 else None
    if data := labels.request(only, train, label, by, max_images, ignore_index):
        photos, labelled = [labels.image_entry(data)], labels.checks(data)
    else:
        each = (labels.request(text, max_images=max_images) for text in given)
        photos, labelled = [labels.image_entry(part) for part in each if part], {}
    lineup, shape = Lineup("compare", photos), arguments.shape_of(size)
    checks: dict[str, dict[str, Any]] = {"health": {}, "quality": {}} | labelled
    if teacher:
        name = lineup.add_reference("teacher", arguments.model_of(teacher), shape)
        checks["teacher"] = {"model": name}
    first = lineup.add(a, arguments.model_of(a), shape, checks)
    if not teacher:
        # Neither is the other's standard, so their agreement is reported and gates nothing.
        checks["teacher"] = {"model": first.name, "report_only": True, "top_up": False}
    second = lineup.add(b, arguments.model_of(b), shape, checks)
    return scorer.score("compare", lineup.suite, [first, second], **conditions)
