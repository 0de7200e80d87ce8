"""`labels:` on tiny seeded CLIP and SigLIP models, held to transformers' zero-shot pipeline."""

import string
from pathlib import Path

import families
import pytest
import torch
import transformers
from PIL import Image

import vitcheck
from vitcheck.commands.show import show_each
from vitcheck.data import images
from vitcheck.errors import SuiteError
from vitcheck.suite import make_suite

LABELS = ["cat", "cup of coffee", "rocket", "a very long label", "dog"]
TEXT = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "vocab_size": 64,
    "max_position_embeddings": 64,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}
FAMILIES = {
    "CLIP": (families.VIT, families.CROP),
    "Siglip": (families.VIT, families.SQUASH),
    "Siglip2": (families.NAFLEX, {"max_num_patches": 16}),
}


def towers(family):
    architecture = getattr(transformers, f"{family}Model")
    config = architecture.config_class(vision_config=FAMILIES[family][0], text_config=TEXT)
    module = families.randomise(architecture(config)).eval()
    module.logit_scale.data.fill_(2.5)
    return module


def save(folder, family, module=None):
    (module or towers(family)).save_pretrained(folder)
    getattr(transformers, f"{family}ImageProcessor")(**FAMILIES[family][1]).save_pretrained(folder)
    letters = [letter + end for letter in string.ascii_lowercase + "." for end in ("", "</w>")]
    vocabulary = {t: i for i, t in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    transformers.CLIPTokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)


@pytest.fixture
def write(project):
    # At the models' own size, so that two libraries' resizers do not differ.
    images.decode(images.sample_path("chelsea"))[0].resize((64, 64)).save("cat.png")

    def write(checks=None, expect=(), **keys):
        model = {"source": "hf:../model", "labels": LABELS, "preprocess": {"fit": "squash"}} | keys
        photos = [{"path": "../cat.png", "expect": expect}]
        return project.write(model, checks=checks or ["topk"], images=photos)

    return write


def pipeline(folder="model", **options):
    classify = transformers.pipeline("zero-shot-image-classification", folder, device="cpu")
    if isinstance(classify.model, transformers.CLIPModel):
        classify.image_processor.do_resize = False
    found = classify(Image.open("cat.png"), candidate_labels=LABELS, **options)
    return [(each["label"], pytest.approx(each["score"], abs=1e-5)) for each in found]


def said(predictions):
    return [(each.label, each.probability) for each in predictions]


def top(report):
    assert report.results[0].predictions, report.results[0].message
    return said(report.results[0].predictions)


@pytest.mark.parametrize("family", FAMILIES)
def test_topk_and_expect_give_the_pipelines_probabilities(write, family):
    save("model", family)
    expected = pipeline()
    assert top(vitcheck.record(write())) == expected
    assert vitcheck.run(write()).ok
    label, probability = expected[1]
    report = vitcheck.run(write({"expect": {"k": 1}}, expect=label))
    assert report.exit_code == 1
    assert report.results[0].metrics == {"rank": 2, "probability": probability}
    worded = top(vitcheck.run(write(prompt="a {} here")))
    assert worded == pipeline(hypothesis_template="a {} here") != expected


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_both_towers_come_from_a_checkpoint_or_a_module(write, family):
    save("model", family)
    tuned = towers(family)
    for tower in (tuned.text_model, tuned.vision_model):
        tower.encoder.layers[0].mlp.fc1.weight.data.neg_()
    save("tuned", family, tuned)
    expected = pipeline("tuned")
    assert top(vitcheck.record(write(checkpoint="../tuned"))) == expected != pipeline()
    report = vitcheck.run(write(), modules={"tiny": tuned})
    assert report.ok and top(report) == expected


@pytest.mark.parametrize(
    "edit",
    [
        {"labels": [*LABELS[:-1], "dig"]},
        {"labels": LABELS[::-1]},
        {"labels": [*LABELS, "ant"]},
        {"prompt": "This is a photo of {}"},
    ],
)
def test_changed_labels_do_not_pass_an_old_golden_at_any_tolerance(write, edit):
    save("model", "Siglip")
    loose = {"checks": {"topk": {"k": 1}}, "tolerance": "quantized"}
    assert vitcheck.record(write(**loose)).ok
    report = vitcheck.run(write(**loose, **edit))
    assert report.exit_code == 1
    assert "the labels or the prompt have changed" in report.results[0].message


def test_a_changed_text_tower_fails_even_where_every_probability_is_near_zero(write):
    module = towers("Siglip")
    module.logit_bias.data.fill_(-16)
    save("model", "Siglip", module)
    assert vitcheck.record(write({"topk": {"k": 1}})).ok
    module.text_model.head.weight.data[:4] *= 1.5
    (result,) = vitcheck.run(write({"topk": {"k": 1}}), modules={"tiny": module}).results
    assert result.status == "fail" and result.metrics["probability_error"] < 1e-5
    assert "The weights changed, in text_model." in result.message


def test_show_gives_the_labels_to_the_models_that_take_them(project, write):
    save("model", "Siglip")
    (inspected,) = show_each("hf:./model", "cat.png", labels=LABELS)[0].inspections
    assert said(inspected.top_k.top) == pipeline()
    assert inspected.architecture.blocks == families.VIT["num_hidden_layers"]
    ran = project.cli(
        "show", "hf:./model", project.tiny, "--image", "cat.png", "--labels", "ox, ass"
    )
    assert ran.code == 0
    for words in ("2 classes", " ox ", "need not add up", "shown without the labels"):
        assert words in ran.text


def test_what_a_model_cannot_read_is_an_error(write):
    def error(**keys):
        report = vitcheck.run(write(**keys))
        assert report.exit_code == 2
        return report.results[0].message

    save("model", "CLIP")
    assert "and the model reads 64" in error(labels=["cat", "x" * 70])
    assert "cannot tell the labels '1' and '2' apart" in error(labels=["1", "2"])
    torch.save(towers("CLIP").vision_model.state_dict(), "vision.pt")
    assert "text_model" in error(checkpoint="../vision.pt")
    Path("model/tokenizer.json").unlink()
    assert "needs the model's tokenizer" in error()
    towers("CLIP").vision_model.save_pretrained("model")
    assert "with both towers" in error()


def labels_of(base=".", **keys):
    model = {"source": "hf:a/b", "reference": True} | keys
    return make_suite({"models": {"m": model}}, base=base).models["m"].labels


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_of_labels_is_read_as_editors_save_it(tmp_path, encoding, end):
    text = end.join(["café ", "", "\ttabby, tabby cat", "007", "", ""])
    (tmp_path / "labels.txt").write_bytes(text.encode(encoding))
    assert labels_of(tmp_path, labels="labels.txt") == ("café", "tabby, tabby cat", "007")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"labels": b"cat, dog"}, "one on each line"),
        ({"labels": b"caf\xe9\ndog"}, "save it as UTF-8"),
        ({"labels": b'[\n"cat",\n"dog"\n]'}, "looks like JSON"),
        ({"labels": "cat, dog"}, "Give a text file, or a list"),
        ({"labels": ["cat", "dog", "Cat"]}, "'cat' is given 2 times"),
        ({"labels": []}, "at least two"),
        ({"labels": {"0": "cat"}}, "valid list"),
        ({"labels": None}, "needs a list"),
        ({"prompt": "a {}"}, "needs a list"),
        ({"labels": LABELS, "prompt": "a photo"}, "where the label goes"),
        ({"labels": LABELS, "prompt": "a {}", "source": "timm:resnet18"}, "from hf: only"),
    ],
)
def test_a_mistake_in_the_labels_is_named_once(tmp_path, keys, words):
    if isinstance(keys.get("labels"), bytes):
        (tmp_path / "labels.txt").write_bytes(keys["labels"])
        keys = {"labels": "labels.txt"}
    with pytest.raises(SuiteError) as raised:
        labels_of(tmp_path, **keys)
    (problem,) = raised.value.problems
    assert words in problem
