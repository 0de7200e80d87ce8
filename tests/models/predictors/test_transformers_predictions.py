"""transformers' whole models give the answers of their own processors, one photo at a time."""

import families
import numpy as np
import pytest
import torch
import transformers
from answers import PHOTOS, assert_same_map, assert_same_objects, load, predict

from vitcheck.errors import NotFiniteError
from vitcheck.inference.predictions import Photo

NAMES = {"id2label": {0: "N/A", 1: "cat", 2: "cup"}}
EDGES = {"size": {"shortest_edge": 64, "longest_edge": 90}}
EOMT = {"num_blocks": 1, "num_queries": 5, "num_upscale_blocks": 1, "num_register_tokens": 1}
MODELS = {
    "detr": ("DetrForObjectDetection", families.DETR, "Detr", EDGES),
    "rt-detr": ("RTDetrForObjectDetection", families.RT_DETR, "RTDetr", families.SQUASH),
    "yolos": (
        "YolosForObjectDetection",
        families.VIT | {"image_size": [64, 64], "num_detection_tokens": 6},
        "Yolos",
        EDGES,
    ),
    "segformer": (
        "SegformerForSemanticSegmentation",
        families.PYRAMID | {"decoder_hidden_size": 8},
        "Segformer",
        families.SQUASH,
    ),
    "eomt": (
        "EomtForUniversalSegmentation",
        families.VIT | EOMT,
        "Eomt",
        {"size": {"shortest_edge": 64, "longest_edge": None}, "do_split_image": True},
    ),
    "vit": ("ViTForImageClassification", families.VIT, "ViT", families.SQUASH),
}


def save(name, folder, config=NAMES, **settings):
    kind, usual, family, usual_settings = MODELS[name]
    architecture = getattr(transformers, kind)
    usual = {key: value for key, value in usual.items() if key != "num_labels"}
    module = families.randomise(architecture(architecture.config_class(**usual | config)))
    processor = getattr(transformers, f"{family}ImageProcessor")(**usual_settings | settings)
    module.save_pretrained(folder)
    processor.save_pretrained(folder)
    return module, processor


@torch.no_grad()
def detections(module, processor, photo, **settings):
    output = module(processor(photo, return_tensors="pt", **settings)["pixel_values"])
    sizes = [photo.size[::-1]]
    [found] = processor.post_process_object_detection(output, threshold=0, target_sizes=sizes)
    return found["boxes"], found["scores"], found["labels"]


@pytest.mark.parametrize("name", ["detr", "rt-detr", "yolos"])
def test_a_detector_gives_its_librarys_objects(name, tmp_path):
    library = save(name, tmp_path)
    model = load(f"hf:{tmp_path}")
    assert (model.predictor.kind, model.predictor.names) == ("boxes", {0: "", 1: "cat", 2: "cup"})
    for photo, ours in zip(PHOTOS, predict(model), strict=True):
        assert_same_objects(ours, *detections(*library, photo))


def test_a_suites_size_and_normalisation_reach_the_processor(tmp_path):
    library = save("detr", tmp_path)
    model = load(f"hf:{tmp_path}", size=128, preprocess={"mean": (0.1,) * 3, "std": (0.5,) * 3})
    size = {"shortest_edge": 128, "longest_edge": 180}
    theirs = detections(*library, PHOTOS[0], size=size, image_mean=0.1, image_std=0.5)
    assert_same_objects(predict(model)[0], *theirs, atol=1e-3)


def test_a_box_that_was_learnt_on_a_padded_input_lands_on_its_object(tmp_path):
    sizes = {"size": {"max_height": 60, "max_width": 60}, "pad_size": {"height": 60, "width": 60}}
    module, processor = save("detr", tmp_path, **sizes)
    truth = {"bbox": [30, 20, 60, 40], "category_id": 1, "area": 2400, "iscrowd": 0}
    labelled = processor(PHOTOS[0], {"image_id": 0, "annotations": [truth]}, return_tensors="pt")
    last = module.bbox_predictor.layers[-1]
    last.weight.data.zero_()
    last.bias.data = labelled["labels"][0]["boxes"][0].logit()
    module.save_pretrained(tmp_path)
    found = predict(load(f"hf:{tmp_path}"))[0]
    np.testing.assert_allclose(found.boxes[0], [30, 20, 90, 60], atol=0.01)


def test_without_a_saved_processor_its_familys_is_used_and_named(tmp_path):
    module, _ = save("rt-detr", tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    model = load(f"hf:{tmp_path}", size=64)
    usual = transformers.RTDetrImageProcessor(**families.SQUASH)
    assert_same_objects(predict(model)[0], *detections(module, usual, PHOTOS[0]))
    assert "RTDetrImageProcessor" in model.predictor.notes[0]


@pytest.mark.parametrize("name", ["segformer", "eomt"])
def test_a_segmenter_gives_its_librarys_map(name, tmp_path):
    module, processor = save(name, tmp_path, {"num_labels": 12})
    model = load(f"hf:{tmp_path}")
    assert model.predictor.names == dict.fromkeys(range(12), "")
    for photo, ours in zip(PHOTOS, predict(model), strict=True):
        output = module(**processor(photo, return_tensors="pt"))
        [theirs] = processor.post_process_semantic_segmentation(output, [photo.size[::-1]])
        assert_same_map(ours, theirs)


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_a_classifier_gives_its_pipelines_probabilities(problem, tmp_path):
    module, processor = save("vit", tmp_path, NAMES | {"problem_type": problem})
    pipeline = transformers.pipeline(
        "image-classification", module, image_processor=processor, device="cpu"
    )
    model = load(f"hf:{tmp_path}")
    for photo, ours in zip(PHOTOS, predict(model), strict=True):
        theirs = {each["label"]: each["score"] for each in pipeline(photo)}
        named = {name or "N/A": ours.values[n] for n, name in model.predictor.names.items()}
        assert named == pytest.approx(theirs, abs=0.005)  # Pillow's resize, for torchvision's


def test_a_head_of_nan_is_not_taken_for_one_that_finds_nothing(tmp_path):
    module, _ = save("detr", tmp_path)
    module.class_labels_classifier.bias.data[0] = torch.nan
    module.save_pretrained(tmp_path)
    with pytest.raises(NotFiniteError):
        predict(load(f"hf:{tmp_path}"))


class Named(torch.nn.Module):
    def __init__(self, module, names):
        super().__init__()
        self.module, self.names = module, names

    def forward(self, pixel_values):
        return tuple(map(self.module(pixel_values).get, self.names))


def export(module, file, names, free=(0,)):
    torch.onnx.export(
        Named(module, names).eval(),
        (torch.zeros(2, 3, 64, 64),),
        file,
        input_names=["pixel_values"],
        output_names=names,
        dynamic_axes={"pixel_values": {axis: f"side{axis}" for axis in free}},
        dynamo=False,
    )
    return f"onnx:{file}"


def test_a_detectors_export_is_read_by_the_config_beside_it(tmp_path):
    library = save("detr", tmp_path)
    source = export(library[0], tmp_path / "model.onnx", ["logits", "pred_boxes"], (0, 2, 3))
    model = load(source)
    for photo, ours in zip(PHOTOS, predict(model), strict=True):
        assert_same_objects(ours, *detections(*library, photo), atol=0.01)
    assert model.predictor.names == {0: "", 1: "cat", 2: "cup"}
    prepared = [model.predictor.prepare(Photo(tmp_path, np.array(photo))) for photo in PHOTOS]
    assert model.predictor.faults(prepared) == []

    (tmp_path / "config.json").unlink()
    alone = load(source)
    assert alone.predictor is None and "config.json" in alone.notes[0]


def test_a_segmenters_export_gives_its_originals_map(tmp_path):
    module, _ = save("segformer", tmp_path, {"num_labels": 12})
    (tmp_path / "onnx").mkdir()
    model = load(export(module, tmp_path / "onnx" / "model.onnx", ["logits"]))
    for ours, theirs in zip(predict(model), predict(load(f"hf:{tmp_path}")), strict=True):
        assert_same_map(ours, torch.from_numpy(theirs.classes), 0.999)


def test_a_classifiers_export_has_its_names_and_normalisation(tmp_path):
    module, _ = save("vit", tmp_path, NAMES | {"problem_type": "multi_label_classification"})
    model, original = load(export(module, tmp_path / "m.onnx", ["logits"])), load(f"hf:{tmp_path}")
    assert model.predictor.names == original.predictor.names
    np.testing.assert_allclose(predict(model)[0].values, predict(original)[0].values, atol=1e-5)
