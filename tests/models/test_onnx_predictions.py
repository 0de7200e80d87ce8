"""ONNX files that do not describe themselves."""

import warnings

import numpy as np
import pytest
import torch
from small_yolos import PHOTOS, load, predict, prepared

from vitcheck.errors import ModelError

HEIGHT, WIDTH = PHOTOS[0].pixels.shape[:2]
BOXES = torch.tensor([[[0.25, 0.5, 0.5, 1.0], [0.0, 0.0, 0.5, 0.25]]])
IN_PHOTO = BOXES[0].numpy() * [WIDTH, HEIGHT, WIDTH, HEIGHT]


@pytest.fixture
def exported(tmp_path):
    def exported(forward, names, sizes=False, free=False, dtype=torch.float32, **keys):
        module = type("Net", (torch.nn.Module,), {"forward": staticmethod(forward)})()
        inputs = {"images": torch.rand(1, 3, 32, 48, dtype=dtype)}
        inputs |= {"orig_target_sizes": torch.tensor([[32, 48]])} if sizes else {}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                tuple(inputs.values()),
                file := tmp_path / "model.onnx",
                input_names=list(inputs),
                output_names=names,
                dynamic_axes={"images": {0: "batch"}} if free else None,
                dynamo=False,
            )
        return load(f"onnx:{file}", **keys)

    return exported


def scores(images, values):
    return torch.tensor([values]) + 0 * images.mean()


def test_a_second_input_gets_the_size_and_a_guess_is_told(exported):
    def forward(images, sizes):
        return torch.tensor([[1, 0]]), BOXES * sizes.repeat(1, 2), scores(images, [0.4, 0.9])

    names = ["labels", "boxes", "scores"]
    unnamed = exported(forward, names, sizes=True)
    assert unnamed.predictor is None and any("`labels:`" in note for note in unnamed.notes)
    keys = {"labels": ("ant", "bee"), "args": {"sizes": "width_first"}}
    predictor = exported(forward, names, sizes=True, **keys).predictor
    found = predict(predictor)[0]
    np.testing.assert_allclose(found.boxes, IN_PHOTO[::-1], atol=1e-3)
    assert found.classes.tolist() == [0, 1] and "box_format: xyxy" in predictor.notes[0]
    with pytest.raises(ModelError, match="gives the class 1"):
        predict(exported(forward, names, sizes=True, labels=("ant",)).predictor)


def test_args_name_the_outputs_and_their_form(exported):
    def forward(images):
        centred = torch.cat(
            [(BOXES[..., :2] + BOXES[..., 2:]) / 2, BOXES[..., 2:] - BOXES[..., :2]], 2
        )
        return centred.repeat(1, 2, 1), scores(images, [[0, 0.9], [0.8, 0], [0, 0.7], [0, 0]])

    args = {"boxes": "a", "scores": "b", "box_format": "cxcywh", "box_units": "fractions"}
    found = predict(exported(forward, ["a", "b"], args=args | {"suppress": True}).predictor)[0]
    np.testing.assert_allclose(found.boxes, IN_PHOTO, atol=1e-3)
    assert found.classes.tolist() == [1, 0]
    with pytest.raises(ModelError, match="Did you mean 'cxcywh'"):
        exported(forward, ["a", "b"], args=args | {"box_format": "cxcy"})


def test_a_threshold_in_the_graph_is_found_and_nan_behind_it_is_a_fault(exported):
    def predictor(last):
        def forward(images):
            own = scores(images, [0.4, 0.9])[0] * last
            return BOXES[0][own > 0.3], own[own > 0.3]

        return exported(forward, ["a", "b"], args={"boxes": "a", "scores": "b"}).predictor

    sound, broken = predictor(1.0), predictor(torch.nan)
    assert sound.threshold == 0.3 and sound.faults(prepared(sound)) == []
    assert "gives NaN" in broken.faults(prepared(broken))[0]


def test_a_class_map_comes_at_the_photos_size(exported):
    def forward(images):
        return torch.eye(2).view(1, 2, 1, 2) + 0 * images.mean()

    found = predict(exported(forward, ["out"], args={"class_map": "out"}).predictor)[0].classes
    assert (
        found.shape == (HEIGHT, WIDTH) and (found == (np.arange(WIDTH) >= WIDTH / 2)).mean() > 0.99
    )


def test_a_classifier_gives_probabilities_and_an_embedding_none(exported):
    logits = [1.0, 2.0, 0.0]
    forwards = {
        "logits": lambda x: scores(x, logits),
        "out": lambda x: scores(x, logits).softmax(1),
    }
    for name, forward in forwards.items():
        model = exported(forward, [name])
        expected = torch.tensor(logits).softmax(0)
        np.testing.assert_allclose(predict(model.predictor)[0].values, expected, atol=1e-6)
    assert exported(lambda images: scores(images, logits), ["out"]).predictor is None


def test_answers_that_depend_on_the_batch_are_a_fault(exported):
    def faults(forward):
        predictor = exported(forward, ["logits"], free=True).predictor
        return predictor.faults(prepared(predictor))

    assert faults(lambda images: images.mean((2, 3))) == []
    assert "not those" in faults(lambda x: x.mean((2, 3)) - x.mean((0, 2, 3)))[0]
    assert "fails" in faults(lambda images: images.reshape(1, 3, 32 * 48).mean(2))[0]


def test_only_values_that_fp16_cannot_hold_are_an_overflow(exported):
    def overflow(forward, dtype=torch.float16):
        model = exported(forward, ["out"], dtype=dtype)
        return model.network.overflow(model.canary_input(model.recipe))

    def normed(images):
        large = images * 400
        return large / (large**2).mean(1, keepdim=True).sqrt()

    def masked(images):
        mask = torch.tensor([0, -65504, -torch.inf], dtype=images.dtype)[:, None, None]
        return (images * 100 + mask).softmax(1)

    assert "(Pow)" in overflow(normed)
    assert overflow(normed, torch.float32) is None and overflow(masked) is None
