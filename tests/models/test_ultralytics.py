"""ultralytics' models, held to the library's own layers and to lightly-train's choice of them."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from PIL import Image
from yolos import build, library

import vitcheck
from vitcheck.data import images
from vitcheck.errors import ModelError
from vitcheck.models.loading import open_model
from vitcheck.models.sources import ultralytics as source
from vitcheck.spec import ModelSpec

BATCH = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def load(target, **keys):
    with open_model(ModelSpec("m", f"ultralytics:{target}", **keys), torch.device("cpu")) as model:
        return model


def outputs(module):
    with torch.no_grad():
        return module.eval()(BATCH)[0]


@pytest.mark.parametrize(
    "name",
    ["yolov5n", "yolov6n", "yolov8n", "yolo11n-seg", "yolo12n", "yolo26n", "rtdetr-l"],
)
def test_a_saved_model_gives_the_features_that_lightly_train_trains(name, tmp_path):
    from lightly_train._models.ultralytics.ultralytics import UltralyticsModelWrapper

    build(f"{name}.yaml").save(file := tmp_path / "best.pt")
    theirs = (library.RTDETR if "rtdetr" in name else library.YOLO)(file)
    with torch.no_grad():
        expected = UltralyticsModelWrapper(theirs).eval().forward_features(BATCH)["features"]
        assert not torch.allclose(expected[0], expected[1], atol=0.01)
        model = load(file)
        torch.testing.assert_close(model.forward(BATCH, "fp32").features, expected.flatten(2).mT)
    if name != "rtdetr-l":  # its decoder needs a larger image
        torch.testing.assert_close(outputs(model.network.module), outputs(theirs.model))


def test_a_classifier_gives_the_librarys_logits_pixels_and_names(tmp_path):
    from ultralytics.data.augment import classify_transforms

    theirs = build("yolo11n-cls.yaml").model
    theirs.names = {n: f"kind {n}" for n in range(1000)}
    theirs.args["imgsz"] = 96
    torch.save({"model": theirs}, tmp_path / "best.pt")
    model = load(tmp_path / "best.pt")
    photo = Image.open(images.sample_path("chelsea")).convert("RGB")
    with torch.no_grad():
        ours = model.run(torch.from_numpy(images.render(photo, model.view))[None]).logits
        torch.testing.assert_close(ours, theirs(classify_transforms(96)(photo)[None])[1])
    assert model.labels(1000)[7] == "kind 7"


def test_layers_that_changed_after_the_yaml_was_read_are_kept(tmp_path):
    theirs = build("yolov8n.yaml").model
    theirs.model[0].act = torch.nn.LeakyReLU(0.3)
    theirs.fuse(verbose=False)
    torch.save({"model": theirs}, tmp_path / "fused.pt")
    torch.testing.assert_close(outputs(load(tmp_path / "fused.pt").network.module), outputs(theirs))


def test_the_average_is_loaded_where_ultralytics_would_load_it(tmp_path):
    average, live = build("yolov8n.yaml").model, library.YOLO("yolov8n.yaml").model
    optimizer = {"state": {0: {"momentum_buffer": torch.ones(3)}}}
    average.args = library.utils.IterableSimpleNamespace(imgsz=320)
    torch.save({"model": live, "ema": average, "optimizer": optimizer}, tmp_path / "last.pt")
    model = load(tmp_path / "last.pt")
    torch.testing.assert_close(outputs(model.network.module), outputs(average))
    assert model.recipe.size == 320


def test_a_state_dict_needs_its_architecture_and_a_model_must_fit_the_one_named(tmp_path):
    theirs = build("yolo11n.yaml")
    torch.save(theirs.model.state_dict(), state := tmp_path / "state.pt")
    ours = load("yolo11n.yaml", checkpoint=state).network.module
    torch.testing.assert_close(outputs(ours), outputs(theirs.model))
    with pytest.raises(ModelError, match="holds no ultralytics model"):
        load(state)
    theirs.save(tmp_path / "best.pt")
    with pytest.raises(ModelError, match=r"another backbone .* built from yolo11n\.yaml"):
        load("yolo11s.yaml", checkpoint=tmp_path / "best.pt")
    with pytest.raises(ModelError, match="no file of weights"):
        load("yolo11n.yaml")


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class OwnLayer(torch.nn.Identity):
    pass


def test_nothing_in_a_model_or_an_architecture_is_run(tmp_path):
    theirs, mark = build("yolov8n.yaml").model, tmp_path / "ran"
    changed = copy.deepcopy(theirs)
    changed.extra = Touch(mark)
    changed.yaml["activation"] = code = f"__import__('os').mkdir({str(mark)!r})"
    torch.save({"model": changed}, tmp_path / "best.pt")
    torch.testing.assert_close(outputs(load(tmp_path / "best.pt").network.module), outputs(theirs))

    torch.save(theirs.state_dict(), tmp_path / "state.pt")
    with pytest.raises(ModelError, match=r"is no layer of torch\.nn"):
        load("yolov8n.yaml", checkpoint=tmp_path / "state.pt", args={"activation": code})
    theirs.model[0].act = OwnLayer()
    torch.save({"model": theirs}, tmp_path / "own.pt")
    with pytest.raises(ModelError, match="OwnLayer, which the installed ultralytics lacks"):
        load(tmp_path / "own.pt")
    assert not mark.exists()


def test_importing_it_leaves_telemetry_and_auto_install_off_and_pillow_as_it_was():
    code = (
        f"from PIL import Image; before = Image.open; from {source.__name__} import _library;"
        "utils = _library().utils;"
        "assert not utils.ONLINE and not utils.AUTOINSTALL and Image.open is before"
    )
    plain = {name: value for name, value in os.environ.items() if not name.startswith("YOLO_")}
    assert subprocess.check_output([sys.executable, "-c", code], env=plain) == b""


def test_health_holds_a_neck_to_be_trained_only_in_a_whole_detector(project):
    network = library.YOLO("yolo11n.yaml").model
    with torch.no_grad():  # training correlates a layer's rows
        for weight in network.model[:11].parameters():
            weight += weight[:1].clone() if weight.ndim == 4 else 0
    suite, found = project.write(checks={"health": {}}), []
    for names in (network.names, {number: f"thing {number}" for number in network.names}):
        network.names = names
        (result,) = vitcheck.run(suite, modules={"tiny": network}).results
        found.append(result.metrics["untrained_blocks"])
    assert found[0] == 0 < found[1]
