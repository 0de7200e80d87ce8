"""Real lightly-train runs of tiny models, read back from their output folders."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import tiny
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from vitcheck.commands.grade.arguments import read_models
from vitcheck.commands.grade.lightly_run import LightlyRun, RecordedModel, is_run, read_run
from vitcheck.core.spec import ModelSpec
from vitcheck.errors import CheckpointError
from vitcheck.models.loading import open_model
from vitcheck.reports import history

STUDENT, TEACHER = "test_resnet.r160_in1k", "dinov2/_vittest14"
EVERY_EPOCH = {"model_checkpoint": {"save_top_k": -1}}


@pytest.fixture(scope="module")
def pretrain(tmp_path_factory):
    """Trains for one step an epoch, and gives the output folder."""
    photos = tmp_path_factory.mktemp("photos")
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(4, 32, 32, 3))):
        Image.fromarray(pixels.astype("uint8")).save(photos / f"{number}.png")
    defaults = {
        "data": photos,
        "model": f"timm/{STUDENT}",
        "method_args": {"teacher": TEACHER},
        "epochs": 1,
        "batch_size": 4,
        "accelerator": "cpu",
        "devices": 1,
        "num_workers": 0,
        "transform_args": {"image_size": (28, 42)},
        "loggers": {"tensorboard": None},
    }

    def pretrain(out, **settings):
        lightly_train.pretrain(out=out, **defaults | settings)
        return Path(out).resolve()

    pretrain.photos = photos
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIGHTLY_TRAIN_EVENTS_DISABLED", "1")
        patch.setenv("LIGHTLY_TRAIN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        import lightly_train

        yield pretrain


@pytest.fixture(scope="module")
def project(pretrain, tmp_path_factory):
    """A folder with start.pt, teacher.pt and out/run, which names the two by relative paths."""
    root = tmp_path_factory.mktemp("project").resolve()
    for name in ("start.pt", "teacher.pt"):
        torch.save(timm.create_model(STUDENT, num_classes=0).state_dict(), root / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        pretrain(
            "out/run",
            model_args={"num_classes": 0, "checkpoint_path": "start.pt"},
            method_args={
                "teacher": f"timm/{STUDENT}",
                "teacher_args": {"num_classes": 0},
                "teacher_weights": "teacher.pt",
            },
            epochs=11,
            callbacks=EVERY_EPOCH,
        )
    return root


def resnet(checkpoint=None):
    return RecordedModel(f"timm:{STUDENT}", {"num_classes": 0}, checkpoint=checkpoint)


def names(folder):
    return [file.name for file in read_run(folder).checkpoints]


def loaded(model, checkpoint):
    spec = ModelSpec(
        "model", model.source, args=model.args, weights=model.weights, checkpoint=checkpoint
    )
    with open_model(spec, torch.device("cpu")) as opened:
        return opened.canary.features


def test_a_run_gives_its_models_size_and_each_epoch_once_in_order(project, pretrain):
    folder = project / "out/run"
    epochs = [folder / f"checkpoints/epoch={n}-step={n + 1}.ckpt" for n in range(10)]
    assert is_run(folder)
    assert read_run(folder) == LightlyRun(
        checkpoints=(*epochs, folder / "exported_models/exported_last.pt"),
        method="distillation",
        student=resnet(),
        teacher=resnet(project / "teacher.pt"),
        start=resnet(project / "start.pt"),
        image_size=(28, 42),
        data=(pretrain.photos,),
    )


def test_the_export_stands_for_the_last_checkpoint(project):
    run = read_run(project / "out/run")
    exported = loaded(run.student, run.checkpoints[-1])
    assert torch.equal(loaded(run.student, project / "out/run/checkpoints/last.ckpt"), exported)
    assert not torch.equal(loaded(run.student, run.checkpoints[-2]), exported)
    assert not torch.equal(loaded(run.start, run.start.checkpoint), exported)


def test_reading_does_not_import_lightly_train(project):
    code = (
        f"import sys, pathlib; from {read_run.__module__} import read_run;"
        "assert read_run(pathlib.Path(sys.argv[1])).checkpoints;"
        "assert 'lightly_train' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, project / "out/run"], check=True)


def test_a_run_moved_alone_keeps_the_weights_that_stayed(project, tmp_path):
    moved = shutil.copytree(project / "out/run", tmp_path / "moved")
    run = read_run(moved)
    assert run.teacher == resnet(project / "teacher.pt")
    assert [file.parents[1] for file in run.checkpoints] == [moved] * 11


def test_weights_that_moved_with_the_run_are_found(project, tmp_path):
    moved = project.rename(tmp_path / "moved")
    try:
        assert read_run(moved / "out/run").teacher == resnet(moved / "teacher.pt")
    finally:
        moved.rename(project)


def test_lost_teacher_weights_are_not_taken_for_the_published_ones(project, tmp_path):
    moved = (project / "teacher.pt").rename(tmp_path / "teacher.pt")
    try:
        assert read_run(project / "out/run").teacher == resnet(project / "teacher.pt")
    finally:
        moved.rename(project / "teacher.pt")


def test_without_its_log_a_run_still_gives_its_checkpoints(project, tmp_path):
    copy = shutil.copytree(project / "out/run", tmp_path / "run")
    for file in (copy / "train.log", *copy.glob("checkpoints/epoch*")):
        file.unlink()
    assert read_run(copy) == LightlyRun((copy / "exported_models/exported_last.pt",))


def test_a_run_in_progress_ends_in_its_newest_checkpoint(project, tmp_path):
    log = shutil.copytree(project / "out/run", tmp_path / "run") / "train.log"
    log.write_bytes(log.read_bytes().partition(b"Training completed.")[0])
    assert names(log.parent) == [f"epoch={n}-step={n + 1}.ckpt" for n in range(11)]


def test_a_damaged_checkpoint_is_an_error_that_names_it(project, tmp_path):
    file = shutil.copytree(project / "out/run", tmp_path / "run") / "checkpoints/last.ckpt"
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(CheckpointError, match=r"last\.ckpt is truncated"):
        read_run(tmp_path / "run")


def test_another_folder_is_no_run(tmp_path):
    assert not is_run(tmp_path)
    assert read_run(tmp_path) == LightlyRun(())


def test_a_resumed_run_keeps_the_start_of_its_first_call(pretrain, project, tmp_path):
    start = project / "out/run/checkpoints/last.ckpt"
    settings = {
        "model_args": {"num_classes": 0},
        "method_args": {"teacher": f"timm/{STUDENT}"},
        "callbacks": EVERY_EPOCH,
    }
    pretrain(tmp_path, checkpoint=start, **settings)
    pretrain(tmp_path, resume_interrupted=True, epochs=2, **settings)
    assert read_run(tmp_path).start == resnet(start)
    assert names(tmp_path) == ["epoch=0-step=1.ckpt", "exported_last.pt"]


def test_an_overwritten_run_leaves_nothing_behind_and_nor_does_a_refused_call(pretrain, tmp_path):
    pretrain(tmp_path, epochs=3, callbacks=EVERY_EPOCH)
    pretrain(tmp_path, model="dinov2/_vittest14", overwrite=True)
    with pytest.raises(ValueError, match="unknown"):
        pretrain(tmp_path, method="none", overwrite=True)
    assert read_run(tmp_path).student == RecordedModel("lightly:dinov2/_vittest14")
    assert names(tmp_path) == ["exported_last.pt"]


def test_a_start_that_the_run_wrote_over_is_unknown(pretrain, tmp_path):
    assert read_run(pretrain(tmp_path)).start == "untrained"
    pretrain(tmp_path, checkpoint=tmp_path / "checkpoints/last.ckpt", overwrite=True)
    assert read_run(tmp_path).start is None


def test_training_past_the_last_checkpoint_ends_in_the_export(pretrain, tmp_path):
    pretrain(tmp_path, epochs=3, callbacks={"model_checkpoint": {"every_n_epochs": 2}})
    assert names(tmp_path) == ["epoch=1-step=2.ckpt", "exported_last.pt"]


def test_a_model_passed_as_a_module_is_unknown(pretrain, tmp_path):
    student, teacher = timm.create_model(STUDENT), timm.create_model(STUDENT)
    run = read_run(pretrain(tmp_path, model=student, method_args={"teacher": teacher}))
    assert (run.student, run.teacher, run.start) == (None, None, None)
    assert run.image_size == (28, 42) and len(run.checkpoints) == 1


def test_another_method_has_no_teacher(pretrain, tmp_path):
    run = read_run(pretrain(tmp_path, method="simclr", method_args=None))
    assert (run.method, run.teacher, len(run.checkpoints)) == ("simclr", None, 1)


@pytest.mark.parametrize(
    ("model", "args", "student"),
    [
        ("dinov3/_vittest16", None, RecordedModel("lightly:dinov3/_vittest16")),
        ("dinov2_vit/_vittest14", None, RecordedModel("lightly:dinov2/_vittest14")),
        (
            "torchvision/resnet18",
            {"num_classes": 2},
            RecordedModel("torchvision:resnet18", {"num_classes": 2}),
        ),
    ],
)
def test_an_untrained_student_of_each_library_loads(pretrain, tmp_path, model, args, student):
    size = {"image_size": (112, 112)}
    run = read_run(pretrain(tmp_path, model=model, model_args=args, transform_args=size))
    assert (run.student, run.start, len(run.checkpoints)) == (student, "untrained", 1)
    assert loaded(run.student, run.checkpoints[0]).isfinite().all()


def test_a_default_teacher_is_named(pretrain, tmp_path, monkeypatch):
    """The second version's default, here from lightly-train's cache of downloads."""
    from lightly_train._models.package_helpers import get_wrapped_model

    teacher = get_wrapped_model("dinov2/vitb14-noreg", 3, load_weights=False).get_model()
    file = tmp_path / "dinov2_vitb14_pretrain.pth"
    torch.save(teacher.state_dict(), file)
    monkeypatch.setenv("LIGHTLY_TRAIN_MODEL_CACHE_DIR", str(tmp_path))
    folder = pretrain(tmp_path / "run", method="distillationv2", method_args=None)
    file.unlink()
    assert read_run(folder).teacher == RecordedModel("lightly:dinov2/vitb14-noreg")


@pytest.mark.hub
def test_a_pretrained_student_starts_from_its_published_weights(pretrain, tmp_path):
    pretrain(tmp_path, model="timm/resnet18.a1_in1k", model_args={"pretrained": True})
    assert read_run(tmp_path).start == RecordedModel("timm:resnet18.a1_in1k")


def test_a_torchvision_students_training_checkpoint_loads_as_its_export_does(pretrain, tmp_path):
    run = pretrain(tmp_path / "run", model="torchvision/resnet18")
    exported = torch.load(run / "exported_models/exported_last.pt")
    spec = ModelSpec("m", "torchvision:resnet18", checkpoint=run / "checkpoints/last.ckpt")
    with open_model(spec, torch.device("cpu")) as model:
        torch.testing.assert_close(dict(model.network.module.state_dict()), dict(exported))


def test_a_watcher_beside_a_run_gives_a_row_for_each_epoch(pretrain, tmp_path):
    run, board = tmp_path / "run", tmp_path / "board"
    models = {
        "student": {"source": f"timm:{STUDENT}", "checks": {"teacher": {"model": "teacher"}}},
        "teacher": {"source": f"python:{tiny.__file__}:build", "reference": True},
    }
    suite = {
        "size": 64,
        "images": ["sample:chelsea", "sample:coffee"],
        "checks": {},
        "models": models,
    }
    (tmp_path / "suite.yaml").write_text(json.dumps(suite))
    flags = [
        "--watch",
        "--interval",
        "0.2",
        "--history",
        tmp_path / "h.jsonl",
        "--tensorboard",
        board,
    ]
    command = [
        "sweep",
        tmp_path / "suite.yaml",
        "--checkpoints",
        f"student={run}/checkpoints/*.ckpt",
    ]
    watcher = subprocess.Popen([sys.executable, "-m", "vitcheck", *command, *flags])
    try:
        pretrain(run, epochs=3, callbacks=EVERY_EPOCH)
        assert watcher.wait(300) in (0, 1)  # it ends by itself, with a verdict
    finally:
        watcher.kill()
    assert [entry.step for entry in history.read(tmp_path / "h.jsonl")] == [1, 2, 3]
    scalars = EventAccumulator(str(board)).Reload().Scalars("vitcheck/student/teacher.content_cka")
    assert [event.step for event in scalars] == [1, 2, 3]


def test_a_glob_over_two_runs_gives_each_its_own_record(project, pretrain, tmp_path):
    shutil.copytree(project / "out/run", tmp_path / "a")
    pretrain(tmp_path / "b", transform_args={"image_size": (56, 56)})
    given = read_models(f"{tmp_path}/*/exported_models/exported_last.pt")
    assert [model.size for model in given.values()] == [[28, 42], [56, 56]]
