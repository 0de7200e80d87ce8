"""The watcher in a folder that real lightly-train runs reuse."""

import shutil
from pathlib import Path

import labelled_data as data

import vitcheck
from vitcheck.commands.training.watch import Watcher

STUDENT = "test_resnet.r160_in1k"


def test_only_the_current_runs_checkpoints_count(project, lightly_train):
    def pretrain(epochs):
        lightly_train.pretrain(
            out="run",
            data="val/ant",
            model=f"timm/{STUDENT}",
            method_args={"teacher": "dinov2/_vittest14"},
            epochs=epochs,
            batch_size=8,
            accelerator="cpu",
            devices=1,
            num_workers=0,
            transform_args={"image_size": (28, 28)},
            loggers={"tensorboard": None},
            callbacks={"model_checkpoint": {"save_top_k": -1}},
            overwrite=True,
        )

    def steps(watcher):
        list(watcher.follow(0, 0))
        return [entry.step for entry in watcher.entries]

    data.classes(Path("val"))
    suite = project.write(
        models={"student": {"source": f"timm:{STUDENT}"}},
        checks={"knn": {"folder": "../val", "min_accuracy": 0.1}},
        size=32,
    )
    evaluator = vitcheck.Evaluator(suite, "student")
    pretrain(epochs=3)
    staying = Watcher(evaluator, "run")
    assert steps(staying) == [1, 2, 3]

    pretrain(epochs=1)
    assert len(list(Path("run/checkpoints").glob("epoch=[12]*"))) == 2
    assert steps(staying) == steps(Watcher(evaluator, "run/checkpoints/*.ckpt")) == [1]
    shutil.copytree("run", "copy", copy_function=shutil.copyfile)  # which resets the times
    assert steps(Watcher(evaluator, "copy")) == [1]

    log = Path("copy/train.log").read_text()  # as while the second run downloads its teacher
    Path("copy/train.log").write_text(log.rpartition("Resolved configuration")[0])
    assert steps(Watcher(evaluator, "copy", Path("other.jsonl"))) == []
