"""`--tensorboard`: a history's scores as TensorBoard events."""

from __future__ import annotations

import io
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from vitcheck.files import outputs
from vitcheck.results import HistoryEntry

_FILE = "events.out.tfevents.0.vitcheck"
"""It sorts before the file of any job that starts in the same folder later."""


def write_tensorboard(
    folder: Path, new: Iterable[HistoryEntry], earlier: Sequence[HistoryEntry] = ()
) -> None:
    """As `vitcheck/<model>/<score>`. An entry with no step takes its place in the history.

    TensorBoard follows one file in each folder. So all scores go to one file, and where another
    program logs, that file goes into a subfolder.
    """
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    if any(file.name != _FILE for file in folder.glob("*tfevents*")):
        folder /= "vitcheck"
    events = [Event(wall_time=time.time(), file_version="brain.Event:2")]
    for entry in new:
        step = entry.step
        if step is None:
            step = sum((each.suite, each.model) == (entry.suite, entry.model) for each in earlier)
        events.append(event := Event(wall_time=time.time(), step=step))
        for name, score in entry.scores.items():
            event.summary.value.add(tag=f"vitcheck/{entry.model}/{name}", simple_value=score.value)
    records = io.BytesIO()
    for event in events:
        RecordWriter(records).write(event.SerializeToString())
    outputs.write(outputs.EVENTS, folder / _FILE, records.getvalue())
