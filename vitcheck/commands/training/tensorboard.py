"""`--tensorboard`: a history's scores as TensorBoard events."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from vitcheck.results import HistoryEntry


def write_tensorboard(
    folder: Path, new: Iterable[HistoryEntry], earlier: Sequence[HistoryEntry] = ()
) -> None:
    """As `vitcheck/<model>/<score>`. An entry with no step takes its place in the history."""
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder), filename_suffix=".vitcheck") as writer:
        for entry in new:
            step = entry.step
            if step is None:
                step = sum(
                    (each.suite, each.model) == (entry.suite, entry.model) for each in earlier
                )
            for name, score in entry.scores.items():
                writer.add_scalar(f"vitcheck/{entry.model}/{name}", score.value, step)
