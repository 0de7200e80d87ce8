"""Reads what a lightly-train output folder recorded, without running anything in it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from vitcheck.commands.grade import recorded_models
from vitcheck.commands.grade.recorded_models import RecordedModel, Start, architecture, as_built
from vitcheck.models.checkpoints.files import read
from vitcheck.models.checkpoints.lightly_folder import EXPORT, run_files
from vitcheck.models.checkpoints.lightly_log import Call, read_log
from vitcheck.models.sources import _recipes, lightly
from vitcheck.spec.recipe import IMAGENET_MEAN, IMAGENET_STD, PerChannel


@dataclass(frozen=True)
class LightlyRun:
    """None stands for what the run did not record, such as a model passed as an `nn.Module`."""

    checkpoints: tuple[Path, ...]
    """In training order, each state of the weights once. A finished run ends in its export."""
    method: str | None = None
    """Of pretraining, or the task of fine-tuning."""
    student: RecordedModel | None = None
    """The architecture that `checkpoints` fit."""
    teacher: RecordedModel | None = None
    """Also None where `method` is no distillation."""
    start: Start = None
    image_size: tuple[int, int] | None = None
    """Height and width."""
    data: tuple[Path, ...] = ()
    """The folders and files that it was pretrained on. They may no longer exist."""
    fine_tunes: bool = False
    teacher_misfed: bool = False
    """Training normalised the teacher's images in a way that it was not made for."""
    foreign: tuple[Path, ...] = ()
    """Files in its folders that another run wrote."""
    unplaced: tuple[Path, ...] = ()
    """Its other files, which have no known place among `checkpoints`, or are gone."""


def is_run(path: Path) -> bool:
    """Whether `path` looks like lightly-train's output folder."""
    return any((path / name).is_file() for name in ("train.log", "checkpoints/last.ckpt", EXPORT))


def earlier_runs_before(folder: Path) -> float | None:
    """When the current run began, as a timestamp, if it overwrote another in `folder`."""
    log = read_log(folder)
    return log.since.timestamp() if log and log.since else None


def read_run(folder: Path) -> LightlyRun:
    """Raises `CheckpointError` if one of the run's checkpoints is damaged."""
    folder = folder.absolute()
    log = read_log(folder)
    files = run_files(folder, log)
    if log is None:
        return LightlyRun(files.current, unplaced=files.unplaced)
    first, last = log.calls[0], log.calls[-1]
    newest = files.current[-1] if files.current else None
    student, start = _fine_tuned(first, newest) if last.task else _pretrained(first, last, newest)
    overwritten = (folder / "checkpoints/last.ckpt", folder / EXPORT, *files.current)
    if first.resumed or (isinstance(start, RecordedModel) and start.checkpoint in overwritten):
        start = None
    teacher = recorded_models.teacher(last)
    misfed = teacher is not None and not teacher.preprocess and not _made_for(teacher, last)
    if teacher and (misfed or teacher.checkpoint):
        # The student learnt what the teacher made of the student's own batch.
        fed = recorded_models.normalisation(last)
        teacher = replace(teacher, preprocess={**teacher.preprocess, **fed})
    data = [last.data] if isinstance(last.data, str) else last.data
    return LightlyRun(
        checkpoints=files.current,
        method=last.method or last.task,
        student=student,
        teacher=teacher,
        start=start,
        image_size=last.transform_args.image_size,
        data=tuple(map(last.find, data)) if isinstance(data, list) else (),
        fine_tunes=bool(last.task),
        teacher_misfed=misfed,
        foreign=files.foreign,
        unplaced=files.unplaced,
    )


def _pretrained(first: Call, last: Call, newest: Path | None) -> tuple[RecordedModel | None, Start]:
    student = architecture(last, last.model, last.model_args or {})
    start = as_built(first, first.model, first.model_args or {})
    if student is None and newest and (yolo := recorded_models.pickled_yolo(newest)):
        student = recorded_models.own_architecture(yolo)  # it was passed as an object
        if isinstance(loaded := yolo.attributes.get("pt_path"), str):
            start = recorded_models.ultralytics_weights(first, loaded)
    if student and first.checkpoint:
        start = replace(student, checkpoint=first.find(first.checkpoint))
    return student, start


def _fine_tuned(first: Call, export: Path | None) -> tuple[RecordedModel | None, Start]:
    """The task model's backbone, which its export names."""
    if not (backbone := export and lightly.backbone_of(read(export).model_init_args)):
        return None, None
    student = architecture(first, *backbone)
    if lightly.is_published_task_model(first.first_model):
        return student, None
    whole = first.first_model if first.first_model.endswith((".pt", ".ckpt")) else None
    file = first.checkpoint or whole or (first.model_args or {}).get("backbone_weights")
    if student and file:
        return student, replace(student, checkpoint=first.find(str(file)))
    return student, as_built(first, *backbone)


def _made_for(teacher: RecordedModel, call: Call) -> bool:
    """Whether the run's normalisation is the one that this teacher was published with."""
    own: tuple[PerChannel, PerChannel] = IMAGENET_MEAN, IMAGENET_STD
    if "sat493m" in f"{teacher.source} {teacher.checkpoint}":
        own = _recipes.SATELLITE_MEAN, _recipes.SATELLITE_STD
    elif teacher.source.startswith("ultralytics:"):
        own = (0, 0, 0), (1, 1, 1)
    elif teacher.source.startswith("timm:") and not teacher.checkpoint:
        import timm

        published = timm.get_pretrained_cfg(teacher.source.removeprefix("timm:"))
        own = published.mean, published.std
    elif teacher.checkpoint and not teacher.source.startswith("lightly:dino"):
        return True  # weights of the user's own, whose normalisation is not known here
    normalize = call.transform_args.normalize
    return normalize is None or (normalize.mean, normalize.std) == own
