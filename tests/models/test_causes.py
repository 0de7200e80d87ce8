"""Each fault is planted in a small real export, and the trials must name it and nothing else."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization

from vitcheck.inference.predictions import ClassMap, Photo, Probabilities
from vitcheck.metrics.causes import Original, from_answers
from vitcheck.models.causes import explain
from vitcheck.models.loading import open_model
from vitcheck.models.predictors.framing import batch_of
from vitcheck.spec import ModelSpec
from vitcheck.spec.recipe import IMAGENET_MEAN, IMAGENET_STD

SIDE, CELL = 384, 48
NAMES = {0: "red", 1: "green"}


class CellFinder(torch.nn.Module):
    """Finds red and green cells, and answers in the form of a YOLO."""

    def __init__(self, gain=1.0):
        super().__init__()
        self.colours = torch.nn.Conv2d(3, 2, CELL, CELL)
        self.colours.weight.data[:] = torch.tensor([[1, -1, 0], [-1, 1, 0]])[..., None, None]
        self.colours.weight.data *= gain / CELL**2
        self.colours.bias.data[:] = 0
        y, x = torch.cartesian_prod(*[torch.arange(CELL / 2, SIDE, CELL)] * 2).T
        self.boxes = torch.stack([x, y, 0 * x + CELL, 0 * x + CELL])[None]

    def forward(self, images):
        strength = self.colours(images).relu().flatten(2)
        confidences = (8 * strength - 5).sigmoid()
        return torch.cat([self.boxes + confidences[:, :1] / 100, confidences], 1)


def export(path, network):
    torch.onnx.export(
        network, (torch.zeros(1, 3, SIDE, SIDE),), path, input_names=["images"], dynamo=False
    )
    model = onnx.load(path)
    metadata = {"task": "detect", "names": str(NAMES), "imgsz": str([SIDE, SIDE])}
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def opened(file, **preprocess):
    return open_model(ModelSpec("copy", f"onnx:{file}", preprocess=preprocess), torch.device("cpu"))


def answers_of(model, photos):
    return model.predictor.predict([model.predictor.prepare(photo) for photo in photos])


@pytest.fixture(scope="module")
def photos():
    random = np.random.default_rng(0)
    cells = np.eye(3)[random.integers(0, 3, (4, 4, 8))] * random.integers(90, 256, (4, 4, 8, 1))
    pixels = cells.astype(np.uint8).repeat(CELL, 1).repeat(CELL, 2)
    return [Photo(Path(f"{number}.png"), each) for number, each in enumerate(pixels)]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return export(tmp_path_factory.mktemp("causes") / "float.onnx", CellFinder())


@pytest.fixture(scope="module")
def original(file, photos):
    with opened(file) as model:
        return Original(answers_of(model, photos), NAMES)


@pytest.fixture
def causes(photos, original):
    def find(file, of=original, **preprocess):
        with opened(file, **preprocess) as model:
            return explain(model, photos, of)

    return find


def test_a_sound_copy_has_no_cause(causes, file):
    assert causes(file) == []


def test_a_loss_that_no_trial_explains_has_no_cause(causes, tmp_path):
    network = CellFinder()
    network.boxes = network.boxes.roll(3, 2)
    assert causes(export(tmp_path / "other.onnx", network)) == []


@pytest.mark.parametrize(
    ("preprocess", "cures"),
    [
        ({"bands": (2, 1, 0)}, ["bands: [0, 1, 2]"]),
        ({"mean": IMAGENET_MEAN, "std": IMAGENET_STD}, ["mean: [0, 0, 0], std: [1, 1, 1]"]),
        ({"fit": "squash"}, ["letterboxed"]),
        ({"bands": (2, 1, 0), "fit": "squash"}, ["bands: [0, 1, 2]", "letterboxed"]),
    ],
)
def test_wrong_preprocessing_is_named_with_its_cure(causes, file, preprocess, cures):
    found = causes(file, **preprocess)
    assert len(found) == len(cures)
    assert all(cure in " ".join(found) for cure in cures)


def test_a_copy_that_is_letterboxed_where_its_original_squashes(causes, file, photos):
    with opened(file, fit="squash") as model:
        (cause,) = causes(file, Original(answers_of(model, photos), NAMES))
    assert "fit: squash" in cause


def test_a_graph_that_divides_by_255_itself(causes, tmp_path):
    found = causes(export(tmp_path / "scaled.onnx", CellFinder(1 / 255)))
    assert "from 0 to 255" in found[-1]


@pytest.fixture
def quantised(file, photos, tmp_path):
    def make(brightness=1.0, **options):
        with opened(file) as model:
            batches = [batch_of([model.predictor.prepare(photo)], model) for photo in photos]

        class Calibration(quantization.CalibrationDataReader):
            feeds = iter({"images": brightness * batch.numpy()} for batch in batches)

            def get_next(self):
                return next(self.feeds, None)

        target = tmp_path / "int8.onnx"
        quantization.quantize_static(file, target, Calibration(), reduce_range=True, **options)
        return target

    return make


def test_boxes_and_confidences_in_one_int8_scale(causes, quantised, file):
    last = onnx.load(file).graph.node[-1].name
    collapse, cause = causes(quantised())
    assert "take only 1 value." in collapse
    assert f"share one int8 scale in {last}," in cause
    assert causes(quantised(op_types_to_quantize=["Conv"])) == []


def test_calibration_on_other_pixels_is_traced_to_the_input(causes, quantised):
    found = causes(quantised(0.3, op_types_to_quantize=["Conv"]))
    assert "at images, which it holds from 0 to 0.3 " in found[-1]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda c: c / 3, "0.33 times"),
        (lambda c: c * 100, "100 times"),
        (lambda c: 1 / (1 + np.exp(-c)), "sigmoid twice"),
        (lambda c: np.log(c / (1 - c)), "logits"),
        (lambda c: np.round(c * 0.9), "only 2 values"),
    ],
)
def test_the_answers_alone_show_changed_confidences(original, change, said):
    answers = [replace(each, confidences=change(each.confidences)) for each in original.answers]
    (cause,) = from_answers(original, answers, NAMES).sentences
    assert said in cause


def test_swapped_classes_of_objects_are_named(original):
    answers = [replace(each, classes=1 - each.classes) for each in original.answers]
    (cause,) = from_answers(original, answers, NAMES).sentences
    assert "red for green, green for red" in cause
    assert from_answers(original, answers, {0: "green", 1: "red"}).sentences == ()


def test_swapped_classes_of_pixels_are_named():
    classes = np.arange(3).repeat(400).reshape(30, 40)
    names = NAMES | {2: "blue"}
    original = Original([ClassMap(classes)] * 2, names)
    (cause,) = from_answers(original, [ClassMap(np.array([0, 2, 1])[classes])] * 2, names).sentences
    assert "it says green for blue, blue for green." in cause


def test_a_classifier_is_said_to_be_reordered_only_if_its_probabilities_match():
    random = np.random.default_rng(0)
    first, second = np.float32(random.dirichlet([0.02] * 100, (2, 16)))
    names = dict.fromkeys(range(100), "")
    original = Original([Probabilities(row) for row in first], names)
    (cause,) = from_answers(
        original, [Probabilities(np.roll(row, 1)) for row in first], names
    ).sentences
    assert "another order" in cause
    assert from_answers(original, [Probabilities(row) for row in second], names).sentences == ()
