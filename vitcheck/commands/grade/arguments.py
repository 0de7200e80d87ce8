"""What the arguments of `grade`, `compare` and `sweep` mean, as parts of a suite."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from vitcheck.data import probes
from vitcheck.errors import UsageError, VitcheckError
from vitcheck.files.names import shortest
from vitcheck.spec import ModelSpec, Recipe, Shape
from vitcheck.spec.recipe import parse_size
from vitcheck.spec.registry import SOURCES
from vitcheck.suite import model_entry, named_entry, named_model
from vitcheck.suite.schema import Preprocess
from vitcheck.text import listed

if TYPE_CHECKING:
    from vitcheck.commands.grade.lightly_run import LightlyRun
    from vitcheck.commands.grade.recorded_models import RecordedModel


_SOURCES = "Name a model's file, a run's folder, or a source such as hf:facebook/dinov2-small"


def matching_checkpoints(pattern: str) -> list[Path]:
    """A glob's matches, with `epoch=2` before `epoch=10`."""
    pattern = os.path.expanduser(pattern)  # noqa: PTH111
    found = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    if not found:
        raise UsageError(f"{pattern!r} matches no checkpoint")
    found.sort(key=lambda name: [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", name)])
    return [probes.resolve(name, Path.cwd()) for name in found]


def short_names(paths: Sequence[Path]) -> list[str]:
    """Each path from the folder that all share."""
    root = probes.common_folder([path.parent for path in paths])
    return [probes.from_folder(path, root) for path in paths]


def model_of(text: str) -> ModelSpec:
    """`SOURCE`, `SOURCE=CHECKPOINT`, or a file or folder that says what it is."""
    if not _has_source(text) and (path := Path(text).expanduser()).exists():
        return replace(_recognised(text, path), name=text)
    if ":" not in text:
        raise UsageError(f"{text}: no such file or folder. {_SOURCES}")
    try:
        return replace(named_model(text), reference=False)
    except UsageError as error:
        raise UsageError(f"{text}: {error}") from error


def models_of(text: str) -> list[ModelSpec]:
    """The same, or a glob of paths or of checkpoints."""
    pattern = model_entry(text).get("checkpoint", "") if _has_source(text) else text
    if not glob.has_magic(pattern) or Path(pattern).exists():
        return [model_of(text)]
    prefix = text.removesuffix(pattern)
    return [model_of(prefix + shortest(path)) for path in matching_checkpoints(pattern)]


def _has_source(text: str) -> bool:
    return ":" in text and text.partition(":")[0] in SOURCES.targets()


def _recognised(text: str, path: Path) -> ModelSpec:
    from vitcheck.models import recognise

    if entry := recognise.entry_of(path):
        return replace(named_entry(entry), reference=False)
    if _run_of(path.absolute()):
        return [*read_models(text)[text].checkpoints.values()][-1]
    cure = f"Name that too, as in timm:resnet18={text}"
    why = "it is no lightly-train output folder, so nothing" if path.is_dir() else "nothing"
    raise UsageError(f"{text}: {why} records the model's architecture. {cure}")


def shape_of(size: object) -> Shape | None:
    try:
        return None if size is None else parse_size(size)
    except ValueError as error:
        raise UsageError(str(error)) from error


@dataclass
class GivenModel:
    """One argument of `grade`, and what its training run recorded."""

    checkpoints: dict[str, ModelSpec]
    series: str
    """Its name in a history, which stays the same from one checkpoint to the next."""
    is_run: bool = False
    """It names a whole run, whose last weights give the verdict."""
    teacher: ModelSpec | None = None
    start: ModelSpec | None = None
    shape: Shape | None = None
    trained_on: Sequence[Path] = ()
    notes: list[str] = field(default_factory=list)
    start_note: str | None = None
    """Why its starting weights have no row, unless the user names them."""


def read_models(text: str) -> dict[str, GivenModel]:
    """`SOURCE`, `SOURCE=CHECKPOINT`, or a lightly-train output folder or checkpoints of one."""
    has_source = _has_source(text)
    if not has_source and not (Path(text).expanduser().exists() or glob.has_magic(text)):
        if ":" in text:
            model_of(text)  # names the mistyped source
        raise UsageError(f"{text}: no such file or folder. {_SOURCES}")
    named = model_of(text) if has_source or _holds_its_weights(text) else None
    if named and not named.checkpoint:
        return {text: GivenModel({text: named}, text)}
    runs: dict[Path | None, list[Path]] = {}
    for path in matching_checkpoints(model_entry(text)["checkpoint"] if named else text):
        runs.setdefault(_run_of(path), []).append(path)
    if len(runs) == 1:
        return {text: _of_run(text, named, *runs.popitem())}
    names = {folder: shortest(folder or paths[0]) for folder, paths in runs.items()}
    return {names[folder]: _of_run(names[folder], named, folder, runs[folder]) for folder in runs}


def _holds_its_weights(text: str) -> bool:
    """A bare path that is a whole source, as an export or a transformers folder is."""
    from vitcheck.models import recognise

    path = Path(text).expanduser()
    is_checkpoint = path.suffix in (".pt", ".ckpt") or _run_of(path.absolute())
    entry = None if is_checkpoint else recognise.entry_of(path)
    return entry is not None and "checkpoint" not in entry


def _run_of(path: Path) -> Path | None:
    from vitcheck.commands.grade.lightly_run import is_run

    folder = path.parents[1] if path.parent.name in ("checkpoints", "exported_models") else path
    return folder if is_run(folder) else None


def is_distillation(text: str) -> bool:
    """Whether it names a run that trained a backbone alone, or such a run's checkpoints."""
    pattern = model_entry(text).get("checkpoint") if _has_source(text) else text
    if not pattern or not (Path(pattern).expanduser().exists() or glob.has_magic(pattern)):
        return False
    from vitcheck.models.checkpoints.lightly_log import read_log

    folders = filter(None, map(_run_of, matching_checkpoints(pattern)))
    return any(not ((log := read_log(folder)) and log.calls[-1].task) for folder in folders)


def _of_run(
    text: str, model: ModelSpec | None, folder: Path | None, paths: list[Path]
) -> GivenModel:
    from vitcheck.commands.grade.lightly_run import read_run

    run = read_run(folder) if folder else None
    notes, is_run = [], paths == [folder]
    if run and folder:
        named = {*run.foreign, *run.unplaced} if is_run else {*paths} & {*run.foreign}
        notes = _left_out(folder, run, named)
        paths = list(run.checkpoints) if is_run else [p for p in paths if p not in named]
        if not paths:
            nothing = f"{text}: the run in {shortest(folder)} has no such checkpoint yet."
            raise UsageError(" ".join([nothing, *notes]))
    if run and run.student and (model or run.student).source == run.student.source:
        model = _recorded(run.student)
    elif model is None:
        model = _own_architecture(text, paths[-1], in_run=run is not None)
    names = [path.name for path in paths] if len(paths) > 1 else [text]
    names = names if len(set(names)) == len(names) else short_names(paths)
    models = {name: replace(model, checkpoint=p) for name, p in zip(names, paths, strict=True)}
    given = GivenModel(models, shortest(folder) if folder else model.source, is_run, notes=notes)
    if run:
        _add_run(given, run, text)
    return given


def _left_out(folder: Path, run: LightlyRun, files: set[Path]) -> list[str]:
    kinds = {
        f"Left out of {shortest(folder)}, as another run wrote them": run.foreign,
        f"Left out of {shortest(folder)}, as they are gone or have no known step": run.unplaced,
    }
    return [
        f"{why}: {listed(shortest(file) for file in kind if file in files)}."
        for why, kind in kinds.items()
        if files.intersection(kind)
    ]


def _own_architecture(text: str, path: Path, *, in_run: bool) -> ModelSpec:
    from vitcheck.commands.grade.recorded_models import own_architecture, pickled_yolo

    if path.is_file() and (yolo := pickled_yolo(path)):
        return _recorded(own_architecture(yolo))
    why = (
        "its run did not record"
        if in_run
        else "it is no lightly-train output folder, so nothing records"
    )
    raise UsageError(
        f"{text}: {why} the student's architecture. Name that too, as in timm:resnet18={text}"
    )


def _add_run(given: GivenModel, run: LightlyRun, text: str) -> None:
    given.teacher = _recorded(run.teacher) if run.teacher else None
    given.shape = run.image_size
    given.trained_on = run.data
    if run.start is None:
        given.start_note = (
            f"{text} did not record its starting weights, so it was not compared with them. Name "
            f"them with --start."
        )
    elif run.start != "untrained":
        given.start = _recorded(run.start)
    elif run.student and (published := _published(run.student.source)):
        given.start_note = (
            f"{text} began from random weights, though published ones exist. To see whether it "
            f"beats them, add --baseline {published}"
        )
    if run.fine_tunes and given.start:
        given.teacher = given.start
        given.notes.append(
            f"{text} is a fine-tuning run: its backbone alone is judged. Unless --teacher names "
            "another, the weights that it began from stand in for a teacher."
        )
    if run.teacher and run.teacher_misfed:
        fed = Recipe(**run.teacher.preprocess).normalisation
        given.notes.append(
            f"In training {text}, the teacher was given values that it was not made for: the "
            f"student's normalisation ({fed}), which can spoil its features. Unless --teacher "
            "names it, it is scored with those values too. Train with its own `normalize`."
        )


def _published(source: str) -> str | None:
    """The source of an architecture's published weights, if it has any."""
    prefix, _, name = source.partition(":")
    name = re.sub(r"\.ya?ml$", ".pt", name).removesuffix("-notpretrained")
    try:
        names = SOURCES.load(prefix).names()
    except VitcheckError:  # its library is missing, which loading it will say
        return None
    return f"{prefix}:{name}" if any(f"{each}.".startswith(f"{name}.") for each in names) else None


def _recorded(model: RecordedModel) -> ModelSpec:
    preprocess = Preprocess.model_validate(model.preprocess).model_dump(exclude_none=True)
    return replace(
        model_of(model.source),
        args=model.args,
        weights=model.weights,
        checkpoint=model.checkpoint,
        preprocess=preprocess,
    )
