"""Real lightly-train runs of tiny models, read back from their output folders."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import crops
import numpy as np
import pytest
import timm
import tiny
import torch
from conftest import TINY
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vitcheck
from vitcheck.commands.grade.arguments import read_models
from vitcheck.commands.grade.lightly_run import LightlyRun, is_run, read_run
from vitcheck.commands.grade.recorded_models import RecordedModel
from vitcheck.errors import CheckpointError, UnavailableError, UsageError
from vitcheck.models.loading import open_model
from vitcheck.reports import history
from vitcheck.spec import ModelSpec

STUDENT, TEACHER = "test_resnet.r160_in1k", "dinov2/_vittest14"
EXPORT = "exported_models/exported_last.pt"
EVERY_EPOCH = {"model_checkpoint": {"save_top_k": -1}}


@pytest.fixture(scope="module")
def pretrain(lightly_train, tmp_path_factory):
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
    return pretrain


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


def teacher(checkpoint):
    """As training fed it, whatever its own normalisation."""
    fed = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    return replace(resnet(checkpoint), preprocess=fed)


def edit_log(folder, change):
    log = folder / "train.log"
    log.write_bytes(change(log.read_text("utf-8")).encode())


def names(folder):
    return [file.name for file in read_run(folder).checkpoints]


def loaded(model, checkpoint):
    spec = ModelSpec("model", **vars(model) | {"checkpoint": checkpoint})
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
        teacher=teacher(project / "teacher.pt"),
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
    assert run.teacher == teacher(project / "teacher.pt")
    assert [file.parents[1] for file in run.checkpoints] == [moved] * 11


def test_weights_that_moved_with_the_run_are_found(project, tmp_path):
    moved = project.rename(tmp_path / "moved")
    try:
        assert read_run(moved / "out/run").teacher == teacher(moved / "teacher.pt")
    finally:
        moved.rename(project)


def test_lost_teacher_weights_are_not_taken_for_the_published_ones(project, tmp_path):
    moved = (project / "teacher.pt").rename(tmp_path / "teacher.pt")
    try:
        assert read_run(project / "out/run").teacher == teacher(project / "teacher.pt")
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


def test_an_earlier_runs_export_is_never_taken_for_the_new_ones(pretrain, tmp_path):
    export = pretrain(tmp_path / "run", epochs=2, callbacks=EVERY_EPOCH).joinpath(EXPORT)
    earlier = shutil.copyfile(export, tmp_path / "earlier.pt")
    run = pretrain(tmp_path / "run", overwrite=True, seed=1)
    # As it lay before the new run's first export.
    shutil.copyfile(earlier, export)
    edit_log(run, lambda log: log[: log.index("] Exporting model", log.rindex("] Args: {"))])

    given = read_models(str(run))[str(run)]
    [model] = given.checkpoints.values()
    assert model.checkpoint.name == "epoch=0-step=1.ckpt"
    assert "another run wrote" in given.notes[0] and "epoch=1-step=2.ckpt" in given.notes[0]
    student = read_run(run).student
    assert torch.equal(loaded(student, run), loaded(student, run / "checkpoints/last.ckpt"))
    with pytest.raises(UsageError, match="another run wrote"):
        read_models(str(export))

    for name in ("last.ckpt", "epoch=0-step=1.ckpt"):
        (run / "checkpoints" / name).unlink()
    with pytest.raises(UsageError, match="no such checkpoint yet"):
        read_models(str(run))
    with pytest.raises(UnavailableError, match="not written a checkpoint yet"):
        loaded(student, run)


def test_an_export_that_lags_does_not_stand_for_the_run(project, tmp_path):
    run = shutil.copytree(project / "out/run", tmp_path / "run")
    for file in run.glob("checkpoints/epoch*"):
        file.unlink()
    shutil.copyfile(project / "start.pt", run / EXPORT)
    edit_log(run, lambda log: log[: log.index("\n", log.index("] Exporting model"))])
    given = read_models(str(run))[str(run)]
    assert [model.checkpoint.name for model in given.checkpoints.values()] == ["last.ckpt"]
    assert "exported_last.pt" in given.notes[0]


def test_a_run_written_on_windows_keeps_its_checkpoints_and_teacher(project, tmp_path):
    def on_windows(log):
        for part in ("/out/run/checkpoints", "/out/run"):
            path = "C:\\work" + part.replace("/", "\\")
            log = log.replace(f'"{project}{part}"', json.dumps(path))
            log = log.replace(f"'{project}{part}'", f"'{path}'")
        return log.replace('"out/run"', json.dumps("out\\run")).replace("\n", "\r\n")

    copy = shutil.copytree(project, tmp_path / "copy")
    edit_log(copy / "out/run", on_windows)
    run = read_run(copy / "out/run")
    assert (len(run.checkpoints), run.teacher) == (11, teacher(copy / "teacher.pt"))


def test_a_run_under_a_link_finds_its_teacher(pretrain, project, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    (home := tmp_path / "home").mkdir()
    (home / "out").symlink_to(tmp_path / "scratch")
    shutil.copy(project / "teacher.pt", home)
    monkeypatch.chdir(home)
    own = {"teacher_args": {"num_classes": 0}, "teacher_weights": "teacher.pt"}
    pretrain("out/run", method_args={"teacher": f"timm/{STUDENT}", **own})
    monkeypatch.chdir(tmp_path)
    assert read_run(Path("home/out/run")).teacher == teacher(home / "teacher.pt")


def test_checkpoints_kept_elsewhere_are_this_runs_own_or_named_as_gone(pretrain, tmp_path):
    saver = {"model_checkpoint": {"dirpath": str(tmp_path / "shared"), "save_top_k": -1}}
    first = pretrain(tmp_path / "first", epochs=2, callbacks=saver)
    second = pretrain(tmp_path / "second", callbacks=saver, seed=1)
    assert names(first) == names(second) == ["exported_last.pt"]
    assert [file.name for file in read_run(second).foreign] == ["epoch=1-step=2.ckpt"]
    shutil.rmtree(tmp_path / "shared")
    assert "gone" in read_models(str(first))[str(first)].notes[0]


@pytest.mark.parametrize(
    ("version", "name", "source"),
    [
        ("0.6.3", "facebook/dinov2-base", "hf:facebook/dinov2-base"),
        ("0.9.0", "dinov2_vit/vitb14_pretrain", "lightly:dinov2/vitb14-noreg"),
        ("0.18.0", "dinov2_vit/vitb14_pretrain", "lightly:dinov2/vitb14_pretrain"),
    ],
)
def test_a_teachers_name_means_what_it_meant_then(project, tmp_path, version, name, source):
    def older(log):
        log = re.sub(r"LightlyTrain: \S+", f"LightlyTrain: {version}", log)
        log = re.sub(r'"teacher_args": \{[^}]*\}', '"teacher_args": null', log)
        log = log.replace('"teacher.pt"', "null")
        return log.replace(f'"teacher": "timm/{STUDENT}"', f'"teacher": "{name}"')

    run = shutil.copytree(project / "out/run", tmp_path / "run")
    edit_log(run, older)
    assert read_run(run).teacher == RecordedModel(source)


def test_a_teacher_is_scored_as_training_fed_it_and_a_note_says_so(pretrain, tmp_path):
    from lightly_train._models.package_helpers import get_wrapped_model

    torch.save(get_wrapped_model(TEACHER, 3).get_model().state_dict(), file := tmp_path / "t.pt")
    normalize = {"mean": [0.4, 0.4, 0.3], "std": [0.2, 0.1, 0.1]}
    run = pretrain(
        tmp_path / "run",
        method_args={"teacher": TEACHER, "teacher_weights": str(file)},
        transform_args={"image_size": (28, 28), "normalize": normalize},
        callbacks={"model_checkpoint": None},
    )
    given = read_models(str(run))[str(run)]
    assert given.teacher.preprocess["mean"] == (0.4, 0.4, 0.3) and "not made for" in given.notes[0]
    assert f"--baseline timm:{STUDENT}" in given.start_note
    with open_model(ModelSpec("m", f"timm:{STUDENT}", checkpoint=run), torch.device("cpu")) as it:
        assert it.recipe.mean == (0.4, 0.4, 0.3)


def test_a_run_on_four_channels_gives_every_model_its_bands(pretrain, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(4, 32, 32, 4))):
        Image.fromarray(pixels.astype("uint8")).save(photos / f"{number}.png")
    torch.save(timm.create_model(STUDENT, in_chans=4).state_dict(), file := tmp_path / "t.pt")
    folder = pretrain(
        tmp_path / "run",
        data=photos,
        method_args={"teacher": f"timm/{STUDENT}", "teacher_weights": str(file)},
        transform_args={"image_size": (32, 32), "num_channels": 4},
    )
    run = read_run(folder)
    assert run.student.preprocess["bands"] == run.teacher.preprocess["bands"] == [0, 1, 2, 3]
    report = vitcheck.grade(folder, images=photos)
    assert [r.message for r in (*report.results, *report.reference_results) if not r.metrics] == []


@pytest.mark.parametrize(
    "transform", [None, {"image_size": (32, 48)}, {"image_size": "auto"}], ids=str
)
def test_a_fine_tuning_run_gives_its_backbone_size_and_start(pretrain, tmp_path, transform):
    import lightly_train

    for name in ("a", "b"):
        shutil.copytree(pretrain.photos, tmp_path / "data" / name)
    torch.save(timm.create_model(STUDENT).state_dict(), start := tmp_path / "start.pt")
    data = {"train": tmp_path / "data", "val": tmp_path / "data", "classes": {0: "a", 1: "b"}}
    lightly_train.train_image_classification(
        out=tmp_path / "run",
        data=data,
        model=f"timm/{STUDENT}",
        model_args={"backbone_weights": start},
        transform_args=transform,
        **{"steps": 2, "batch_size": 4, "num_workers": 0, "devices": 1, "accelerator": "cpu"},
        precision="32-true",
    )
    run = read_run(tmp_path / "run")
    assert (run.student.source, run.start.checkpoint) == (f"timm:{STUDENT}", start)
    assert names(tmp_path / "run") == ["exported_last.pt"]
    theirs = lightly_train.load_model(run.checkpoints[0], device="cpu")
    assert run.image_size == tuple(theirs.image_size)
    spec = ModelSpec("m", run.student.source, checkpoint=run.checkpoints[0])
    with open_model(spec, torch.device("cpu")) as model, torch.no_grad():
        expected = theirs.backbone.forward_features(model.canary_input(model.recipe))["features"]
        torch.testing.assert_close(model.canary.features, expected.flatten(2).mT)
    [given] = read_models(str(tmp_path / "run")).values()
    assert given.teacher == given.start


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
            "edgecrafter/_ecvitt-notpretrained",
            {"depth": 2, "interaction_indexes": [0, 1]},
            RecordedModel(
                "lightly:edgecrafter/_ecvitt-notpretrained",
                {"depth": 2, "interaction_indexes": [0, 1]},
            ),
        ),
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
        status = watcher.wait(300)  # it ends by itself
    finally:
        watcher.kill()
    entries = history.read(tmp_path / "h.jsonl")
    assert [entry.step for entry in entries] == [1, 2, 3]
    verdicts = {entry.verdict for entry in entries}
    assert all(entry.scores for entry in entries)
    assert status == (0 if "pass" in verdicts else 2 if "error" in verdicts else 1)
    scalars = EventAccumulator(str(board)).Reload().Scalars("vitcheck/student/teacher.content_cka")
    assert [event.step for event in scalars] == [1, 2, 3]


def test_a_glob_over_two_runs_gives_each_its_own_record(project, pretrain, tmp_path):
    shutil.copytree(project / "out/run", tmp_path / "a")
    pretrain(tmp_path / "b", transform_args={"image_size": (56, 56)})
    given = read_models(f"{tmp_path}/*/exported_models/exported_last.pt")
    assert [model.shape for model in given.values()] == [(28, 42), (56, 56)]

    runs = [tmp_path / name / EXPORT for name in "ab"]
    photos = crops.cut(tmp_path / "photos", 4)
    report = vitcheck.grade(runs, teacher=TINY, images=photos, start="none")
    shapes = {info.name: (info.size, info.width) for info in report.models}
    assert [shapes[str(run)] for run in runs] == [(28, 42), (56, None)]
    # The teacher takes whole patches of 8.
    assert [shapes[f"teacher at {size} px"] for size in ("28x42", 56)] == [(24, 40), (56, None)]
