"""lightly-train's fine-tuned models give the answers of their own `predict`."""

import numpy as np
import pytest
import task_models
import torch
from answers import PHOTOS, assert_same_map, assert_same_objects, load, predict
from task_models import CLASSES, NORMALIZE

from vitcheck.errors import CheckpointError, NotFiniteError
from vitcheck.inference.predictions import Photo
from vitcheck.models.recognise import entry_of

SOURCE = "lightly:fine-tuned"


@pytest.fixture
def pair(lightly_train, tmp_path):
    """A model as vitcheck loads it from a run folder, and as its library does."""

    def make(name, **changes):
        file = task_models.save(name, tmp_path / "exported_models/exported_last.pt", **changes)
        model = load(SOURCE, checkpoint=tmp_path)
        assert model.predictor.names == CLASSES
        for path in (tmp_path, file):
            assert entry_of(path) == {"source": SOURCE, "checkpoint": str(path)}
        return model, lightly_train.load_model(file, device="cpu")

    return make


def edit(file, change):
    change(checkpoint := torch.load(file, weights_only=False))
    torch.save(checkpoint, file.with_name("edited.pt"))
    return file.with_name("edited.pt")


@pytest.mark.parametrize("name", ["ltdetr", "picodet", "ltdetr-instances"])
def test_a_detector_gives_its_librarys_objects(pair, name):
    model, library = pair(name)
    for photo, ours in zip(PHOTOS, predict(model), strict=True):
        theirs = library.predict(photo, threshold=0)
        assert_same_objects(ours, theirs["bboxes"], theirs["scores"], theirs["labels"])
    assert bool(model.predictor.notes) == (ours.masks is not None) == ("masks" in theirs)
    assert model.canary.features is not None


def test_an_instance_without_a_box_gets_the_one_around_its_mask(pair):
    model, library = pair("eomt-instances")
    ours, theirs = predict(model)[0], library.predict(PHOTOS[0], threshold=0.001)
    places = [mask.nonzero().flip(1) for mask in theirs["masks"]]
    boxes = torch.stack([torch.cat([own.amin(0), own.amax(0) + 1]) for own in places])
    assert_same_objects(ours, boxes, theirs["scores"], theirs["labels"])
    best = theirs["scores"].argmax()
    left, top, right, bottom = boxes[best]
    crop = theirs["masks"][best, top:bottom, left:right].float()[None, None]
    small = torch.nn.functional.interpolate(crop, (28, 28), mode="nearest-exact")[0, 0]
    assert 0 < small.mean() < 1 and (ours.masks[0] == small.numpy()).mean() > 0.95


@pytest.mark.parametrize("name", ["eomt", "linear"])
def test_a_segmenter_gives_its_librarys_map(pair, name):
    model, library = pair(name)
    for photo, ours in zip(PHOTOS, predict(model), strict=True):
        assert_same_map(ours, library.predict(photo))


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_a_classifiers_probabilities_stand_at_the_users_ids(pair, task):
    model, library = pair("classifier", classification_task=task)
    for photo, ours in zip(PHOTOS, predict(model), strict=True):
        theirs = library.predict(photo, topk=3, threshold=0)
        np.testing.assert_allclose(ours.values[theirs["labels"]], theirs["scores"], atol=1e-6)
        assert sorted(theirs["labels"].tolist()) == ours.values.nonzero()[0].tolist() == [2, 4, 7]


def test_a_suites_normalisation_replaces_the_files(lightly_train, tmp_path):
    other = {"mean": (0.0, 0.1, 0.2), "std": (1.0, 0.5, 0.7)}
    file = task_models.save("linear", tmp_path / "a.pt", image_normalize=other)
    wrong = edit(file, lambda saved: saved["model_init_args"].update(image_normalize=NORMALIZE))
    model = load(SOURCE, checkpoint=wrong, preprocess=other)
    theirs = lightly_train.load_model(file, device="cpu").predict(PHOTOS[0])
    assert_same_map(predict(model)[0], theirs, 0.999)


def test_its_features_are_those_of_its_backbone_alone(pair, tmp_path):
    whole, _ = pair("eomt")
    alone = load("lightly:dinov3/_vittest16", checkpoint=tmp_path, size=64, args={"patch_size": 16})
    torch.testing.assert_close(whole.canary.features, alone.canary.features)
    assert alone.predictor is None


def test_of_a_training_checkpoint_the_averaged_weights_predict(pair):
    model, _ = pair("picodet")

    def add_live_weights(checkpoint):
        state = checkpoint["train_model"]
        averaged = {f"ema_model.{key}": value for key, value in state.items()}
        checkpoint["train_model"] = {key: 0 * value for key, value in state.items()} | averaged

    both = load(SOURCE, checkpoint=edit(model.checkpoint_file, add_live_weights))
    np.testing.assert_array_equal(predict(both)[0].boxes, predict(model)[0].boxes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda saved: saved.update(model_class_path="collections.Counter"), "its class"),
        (lambda saved: saved["model_init_args"].update(model="ultralytics/a.pt"), "its backbone"),
        (lambda saved: saved["model_init_args"].update(classes={0: "a"}), "list of classes"),
        (lambda saved: saved["train_model"].pop("model.class_head.bias"), "class_head.bias"),
    ],
)
def test_a_file_that_would_run_code_or_leave_weights_random_is_refused(pair, change, cause):
    model, _ = pair("classifier")
    with pytest.raises(CheckpointError, match=cause):
        load(SOURCE, checkpoint=edit(model.checkpoint_file, change))


def test_a_head_of_nan_is_not_taken_for_a_map_of_one_class(pair):
    model, _ = pair("linear")
    model.network.module.head.bias.data[0] = torch.nan
    with pytest.raises(NotFiniteError):
        predict(model)


def export(library, folder, **keys):
    file = folder / "model.onnx"
    if type(library).__name__ == "LTDETRObjectDetection":  # its own exporter takes 17 s
        from lightly_train._export.onnx_helpers import (
            precalculate_for_onnx_export,
            write_onnx_metadata,
        )

        names = {"input_names": ["images"], "output_names": ["logits", "boxes"]}
        with precalculate_for_onnx_export():
            library.deploy()(torch.zeros(1, 3, 112, 112))
        with library.register_forward_hook(lambda *call: (call[2].logits, call[2].boxes)):
            torch.onnx.export(library, (torch.zeros(1, 3, 112, 112),), file, dynamo=False, **names)
        write_onnx_metadata(file, library.onnx_export_metadata())
    else:
        library.export_onnx(file, simplify=False, verify=False)
    return load(f"onnx:{file}", **keys)


def assert_sound(model):
    photos = [Photo(model.spec.base, np.array(photo)) for photo in PHOTOS]
    assert model.predictor.names.keys() == CLASSES.keys()
    assert model.predictor.library == "lightly-train"
    assert model.predictor.faults([model.predictor.prepare(photo) for photo in photos]) == []


@pytest.mark.parametrize("name", ["ltdetr", "picodet", "ltdetr-instances"])
def test_a_detectors_export_gives_the_librarys_objects(pair, tmp_path, name):
    # 0.16 sorts the classes in an export's metadata, whatever the order of its head.
    classes = dict(sorted(CLASSES.items())) if task_models.OLDEST else CLASSES
    original, library = pair(name, classes=classes)
    model = export(library, tmp_path, preprocess={} if name == "ltdetr" else NORMALIZE)
    for photo, ours, same in zip(PHOTOS, predict(model), predict(original), strict=True):
        theirs = library.predict(photo, threshold=0)
        assert_same_objects(ours, theirs["bboxes"], theirs["scores"], theirs["labels"], 0.01)
        if same.masks is not None:  # objects that nearly tie may change places
            alike = (ours.masks[:, None] == same.masks).mean((2, 3))
            near = np.abs(ours.boxes[:, None] - same.boxes).max(2) <= 0.02
            assert (alike * near).max(1).mean() > 0.999
    assert (model.predictor.names == CLASSES) == (name != "ltdetr-instances")
    assert_sound(model)


def test_a_segmenters_export_is_fed_tiles_as_the_library_feeds_them(pair, tmp_path):
    _, library = pair("eomt")
    model = export(library, tmp_path, preprocess=NORMALIZE)
    for photo, ours in zip(PHOTOS, predict(model), strict=True):
        assert_same_map(ours, library.predict(photo), 0.999)
    assert_sound(model)


def test_an_export_of_instances_is_padded_as_the_library_pads(pair, tmp_path):
    original, library = pair("eomt-instances")
    model = export(library, tmp_path, preprocess=NORMALIZE)
    for photo, ours, theirs in zip(PHOTOS, predict(model), predict(original), strict=True):
        # Unlike `predict`, the graph averages a mask's confidence over the padding too.
        *_, [scores] = library(library.preprocess_image(photo)[0][None])
        scores = scores[scores >= 0.001].sort(descending=True).values
        np.testing.assert_allclose(ours.confidences, scores.detach(), atol=1e-4)
        assert sorted(ours.classes) == sorted(theirs.classes)
        np.testing.assert_allclose(np.sort(ours.boxes, 0), np.sort(theirs.boxes, 0), atol=2)
    assert_sound(model)


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_a_classifiers_export_gives_the_librarys_top_classes(pair, tmp_path, task):
    _, library = pair("classifier", classification_task=task)
    model = export(library, tmp_path, preprocess=NORMALIZE)
    for photo, ours in zip(PHOTOS, predict(model), strict=True):
        theirs = library.predict(photo, threshold=0)
        np.testing.assert_allclose(ours.values[theirs["labels"]], theirs["scores"], atol=1e-5)
        assert np.count_nonzero(ours.values) == len(theirs["labels"])
    assert_sound(model)


def test_goldens_cover_the_head_and_hold_an_export_to_it(pair, project):
    model, library = pair("picodet")
    export(library, project.root)
    original = {"source": SOURCE, "checkpoint": str(model.checkpoint_file)}
    copy = {"source": f"onnx:{project.root / 'model.onnx'}", "golden_of": "whole"}
    keys = {"size": None, "checks": {"features": {}, "outputs": {}}}
    project.write(models={"whole": original}, **keys)
    assert project.cli("record", project.suite).code == 0
    project.write(models={"whole": original, "copy": copy}, **keys)
    assert (ran := project.cli("run", project.suite)).code == 0, ran.text

    def spoil(checkpoint):
        for name, tensor in checkpoint["train_model"].items():
            tensor *= 2 if "o2o_head" in name else 1

    spoilt = original | {"checkpoint": str(edit(model.checkpoint_file, spoil))}
    project.write(models={"whole": spoilt}, **keys)
    assert project.cli("run", project.suite).code == 1
