"""A real YOLO, distilled by lightly-train for a few steps, and graded on a `data.yaml`."""

import json

import families
import pytest
import torch
import yolos
from PIL import Image, ImageDraw

from vitcheck.commands.grade.lightly_run import read_run
from vitcheck.commands.grade.recorded_models import RecordedModel
from vitcheck.models.loading import open_model
from vitcheck.spec import ModelSpec

pytestmark = pytest.mark.hub

TEACHER = "resnet18.a1_in1k"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Red discs and blue squares on noise."""
    root, generator = tmp_path_factory.mktemp("shapes"), torch.Generator().manual_seed(0)
    for split in ("train", "val"):
        for folder in ("images", "labels"):
            (root / folder / split).mkdir(parents=True)
        for number in range(40):
            noise = torch.randint(256, (6, 6, 3), generator=generator, dtype=torch.uint8)
            image = Image.fromarray(noise.numpy()).resize((96, 96))
            x, y = torch.randint(24, 72, (2,), generator=generator).tolist()
            draw, kind = ImageDraw.Draw(image), number % 2
            shape = (draw.ellipse, draw.rectangle)[kind]
            shape((x - 20, y - 20, x + 20, y + 20), fill=("red", "blue")[kind])
            image.save(root / "images" / split / f"{number}.png")
            box = f"{kind} {x / 96} {y / 96} {40 / 96} {40 / 96}\n"
            (root / "labels" / split / f"{number}.txt").write_text(box)
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [disc, square]\n")
    return root / "data.yaml"


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    yolos.build("yolo11n.yaml").save(file := tmp_path_factory.mktemp("weights") / "start.pt")
    return file


@pytest.fixture(scope="module")
def distil(lightly_train, data, tmp_path_factory):
    def distil(model, epochs):
        lightly_train.pretrain(
            out=(out := tmp_path_factory.mktemp("run")),
            data=data.parent / "images/train",
            model=model,
            method_args={"teacher": f"timm/{TEACHER}", "teacher_args": {"pretrained": True}},
            epochs=epochs,
            batch_size=4,
            accelerator="cpu",
            devices=1,
            num_workers=0,
            trainer_args={"limit_train_batches": 2},
            callbacks={"model_checkpoint": {"save_top_k": -1}},
            transform_args={"image_size": (96, 96)},
            loggers={"tensorboard": None},
        )
        return out

    return distil


@pytest.fixture(scope="module")
def run(distil, start):
    return distil(f"ultralytics/{start}", epochs=2)


def test_its_features_equal_the_librarys_own_in_eval_mode(run):
    from lightly_train._models.ultralytics.ultralytics import UltralyticsModelWrapper

    export, last = run / "exported_models/exported_last.pt", run / "checkpoints/last.ckpt"
    trained = torch.load(last, weights_only=False)["lightly_train"]["models"]["wrapped_model"]
    batch = torch.randn(3, 3, 96, 96, generator=torch.Generator().manual_seed(0))
    for file, theirs in (
        (export, UltralyticsModelWrapper(yolos.library.YOLO(export))),
        (last, trained),
    ):
        spec = ModelSpec("m", read_run(run).student.source, checkpoint=file)
        with open_model(spec, torch.device("cpu")) as model, torch.no_grad():
            expected = families.patches(theirs.eval().forward_features(batch)["features"])
            assert not torch.allclose(expected[0], expected[1], atol=1e-3)
            torch.testing.assert_close(model.forward(batch, "fp32").features, expected)
            assert model.recipe.mean == (0.485, 0.456, 0.406)


def test_the_folder_is_graded_on_its_boxes_with_no_other_flag(run, data, project):
    ran = project.cli("grade", run, "--images", data, "--json", "report.json")
    report = json.loads((project.root / "report.json").read_text())
    rows = {row["model"]: row for row in report["scorecard"]}
    assert {"teacher", "starting weights", "epoch=0-step=2.ckpt", "exported_last.pt"} <= rows.keys()
    assert ran.code == 1, ran.text  # four steps teach nothing
    assert rows["exported_last.pt"]["verdict"] == "fail"
    assert all("map50" in row["scores"] for row in rows.values())


def test_a_yolo_passed_as_an_object_gives_its_architecture_and_start(distil, start):
    run = read_run(distil(yolos.library.YOLO(start), epochs=1))
    assert run.student == RecordedModel("ultralytics:yolo11n.yaml")
    assert run.start == RecordedModel("ultralytics:start.pt", checkpoint=start)
    assert [file.name for file in run.checkpoints] == ["exported_last.pt"]
