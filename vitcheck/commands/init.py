"""`init`: which starter suite a model and its data call for."""

from __future__ import annotations

from pathlib import Path

from vitcheck.commands.grade import arguments, whole_models
from vitcheck.data import datasets, probes
from vitcheck.suite import starter


@datasets.reading_once()
def init(
    path: Path, source: str | None, teacher: str | None, images: str | None, label: str | None
) -> bool:
    """True if the suite waits for a student's checkpoint."""
    source, teacher = (text and _with_source(text) for text in (source, teacher))
    if source and images and not teacher:
        data, model = datasets.Request(images, label=label), arguments.model_of(source)
        kinds = datasets.kinds(data, Path.cwd())
        is_local = model.checkpoint or probes.resolve(model.target, Path.cwd()).exists()
        # A published model is not downloaded only to learn that it lacks the user's classes.
        if kinds and (is_local or kinds != ["classes"]):
            choice = whole_models.choose(whole_models.with_heads([model]), data)
            if choice.request and choice.kind:
                starter.write_whole(path, source, data, choice.kind)
                return False
    return starter.write(path, source, teacher, images, label)


def _with_source(text: str) -> str:
    """A bare path as `SOURCE` or `SOURCE=CHECKPOINT`."""
    if not Path(text).expanduser().exists():
        return text
    model = arguments.model_of(text)
    return f"{model.source}={model.checkpoint}" if model.checkpoint else model.source
