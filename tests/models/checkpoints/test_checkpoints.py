"""Checkpoints as people have them, written by the real libraries and read into tiny modules."""

from __future__ import annotations

import argparse
import json
import os
import pickle
import random
import re
import shutil
import tarfile
import zipfile
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from vitcheck.errors import CheckpointError, UnavailableError
from vitcheck.models.checkpoints import load_into


class Block(nn.Module):
    def __init__(self, width, layer_scale):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Linear(width, width)
        if layer_scale:
            self.ls1 = nn.ParameterDict({"gamma": torch.ones(width)})


class Net(nn.Module):
    """DINOv2's names, on random weights."""

    def __init__(self, width=8, depth=4, patch=4, registers=0, layer_scale=False, classes=0):
        super().__init__()
        self.cls_token = nn.Parameter(torch.empty(1, 1, width))
        if registers:
            self.register_tokens = nn.Parameter(torch.empty(1, registers, width))
        self.patch_embed = nn.Conv2d(3, width, patch)
        self.blocks = nn.ModuleList(Block(width, layer_scale) for _ in range(depth))
        if classes:
            self.head = nn.Linear(width, classes)
        randomise(self)


class Settings(dict):
    """A subclass of dict, as Lightning saves hyperparameters in."""


class Call:
    """Unpickles as a call of `function`."""

    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def randomise(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    return module


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def assert_holds(module, state):
    torch.testing.assert_close(dict(module.state_dict()), dict(state), rtol=0, atol=0)


def refusal(path, module=None, **options):
    with pytest.raises(CheckpointError) as caught:
        load_into(Net() if module is None else module, path, **options)
    return str(caught.value)


@pytest.fixture
def save(tmp_path):
    def save(tree, name="weights.pt", **options):
        torch.save(tree, tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.fixture
def state():
    return Net().state_dict()


FORMATS = {
    "zip": {},
    "legacy": {"_use_new_zipfile_serialization": False},
    "protocol 5": {"pickle_protocol": 5},
}
each_format = pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)


# Finding the part


@pytest.mark.parametrize(
    ("container", "prefix", "note"),
    [
        (None, "", "loaded weights.pt"),
        (None, "module.", "loaded weights.pt: prefix module."),
        (None, "_orig_mod.", "loaded weights.pt: prefix _orig_mod."),
        ("model", "", "loaded weights.pt: model"),
        ("model_ema", "module.", "loaded weights.pt: model_ema, prefix module."),
        (
            "teacher",
            "backbone._orig_mod.",
            "loaded weights.pt: teacher, prefix backbone._orig_mod.",
        ),
    ],
)
def test_nested_and_prefixed_weights_load_and_are_named(save, state, container, prefix, note):
    tree = prefixed(prefix, state)
    module = Net()
    loaded = load_into(module, save({container: tree, "epoch": 3} if container else tree))
    assert_holds(module, state)
    assert (loaded.note, loaded.mean, loaded.std) == (note, None, None)


def test_compiled_blocks_load_either_way(save):
    compiled, plain = Net(), Net()
    for number, block in enumerate(compiled.blocks):
        compiled.blocks[number] = nn.ModuleDict({"_orig_mod": block})
    load_into(plain, save(compiled.state_dict()))
    assert torch.equal(plain.blocks[3].mlp.weight, compiled.blocks[3]["_orig_mod"].mlp.weight)
    load_into(compiled, save(randomise(plain).state_dict(), "plain.pt"))
    assert torch.equal(plain.blocks[3].mlp.weight, compiled.blocks[3]["_orig_mod"].mlp.weight)


def test_chunked_blocks_load_either_way(save):
    chunked, plain = Net(), Net()
    blocks = list(chunked.blocks)
    chunked.blocks = nn.ModuleList(
        nn.ModuleList([nn.Identity()] * start + blocks[start : start + 2]) for start in (0, 2)
    )
    load_into(plain, save({"teacher": prefixed("backbone.", chunked.state_dict())}))
    assert torch.equal(plain.blocks[3].mlp.weight, blocks[3].mlp.weight)
    load_into(chunked, save(randomise(plain).state_dict(), "plain.pt"))
    assert torch.equal(plain.blocks[3].mlp.weight, blocks[3].mlp.weight)


def test_stages_are_not_taken_for_chunks(save):
    def staged():
        return nn.ModuleDict({"blocks": nn.ModuleList(Net(depth=2).blocks for _ in range(2))})

    source, module = staged(), staged()
    load_into(module, save(source.state_dict()))
    assert_holds(module, source.state_dict())


def test_torchvision_s_published_spelling_loads(save):
    from torchvision.models import VisionTransformer

    source, module = (randomise(VisionTransformer(8, 4, 1, 1, 4, 4)) for _ in range(2))
    old = {
        name.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): tensor
        for name, tensor in source.state_dict().items()
    }
    load_into(module, save(old))
    assert_holds(module, source.state_dict())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_reduced_precision_is_widened_and_named(save, state, dtype):
    module = Net()
    loaded = load_into(module, save({name: value.to(dtype) for name, value in state.items()}))
    assert_holds(module, {name: value.to(dtype).float() for name, value in state.items()})
    assert f"stored as {str(dtype).removeprefix('torch.')}" in loaded.note


def test_integer_weights_are_refused(save, state):
    state["blocks.0.mlp.weight"] = state["blocks.0.mlp.weight"].to(torch.int8)
    assert "blocks.0.mlp.weight as int8" in refusal(save(state))


def test_heads_and_optimiser_are_ignored_and_named(save):
    source, module = Net(classes=3), Net()
    optimiser = torch.optim.Adam(source.parameters())
    source.cls_token.sum().backward()
    optimiser.step()
    weights = source.state_dict() | {"dino_head.weight": torch.ones(2), "mask_token": torch.ones(8)}
    loaded = load_into(module, save({"model": weights, "optimizer": optimiser.state_dict()}))
    assert torch.equal(module.cls_token, source.cls_token)
    assert loaded.note.endswith("ignored optimizer, head, dino_head, mask_token")


@pytest.mark.parametrize(
    "layout",
    [
        lambda a, b: {"student": prefixed("module.", a), "teacher": b},
        lambda a, b: {"model": prefixed("student.net.", a) | prefixed("teacher.net.", b)},
        lambda a, b: {"model": a, "model_ema": b},
        lambda a, b: {"state_dict": a | prefixed("ema.", b)},
        lambda a, b: a | prefixed("ema.", b),
    ],
)
def test_two_parts_that_fit_ask_for_a_key_and_each_listed_key_works(save, state, layout):
    other = Net().state_dict()
    path = save(layout(state, other))
    keys = re.findall(r"checkpoint_key: (\S+)", refusal(path))
    assert len(keys) == 2
    for key, expected in zip(keys, (state, other), strict=True):
        module = Net()
        load_into(module, path, key=key)
        assert_holds(module, expected)


def test_a_key_may_be_one_step_of_the_path(save, state):
    tree = prefixed("student.net.", Net().state_dict()) | prefixed("teacher.net.", state)
    path, module = save({"model": tree}), Net()
    assert "ignored student" in load_into(module, path, key="teacher").note
    assert_holds(module, state)
    assert "checkpoint_key: model.student.net" in refusal(path, key="model")
    assert "model.teacher.net" in refusal(path, key="techer")


def test_the_teacher_does_not_stand_in_for_a_half_saved_student(save, state):
    student = {name: value for name, value in state.items() if not name.startswith("blocks.3")}
    path = save({"student": student, "teacher": state})
    assert "student (does not fit fully)" in refusal(path)
    assert "the file has 3 blocks and the model 4" in refusal(path, key="student")


def test_a_teacher_of_another_size_needs_no_key(save, state):
    module = Net()
    loaded = load_into(module, save({"student": state, "teacher": Net(width=16).state_dict()}))
    assert_holds(module, state)
    assert loaded.note == "loaded weights.pt: student; ignored teacher"


def test_tied_weights_need_one_copy_and_refuse_two_that_differ(tmp_path, save, state):
    source, module = Net(), Net()
    for net in (source, module):
        net.blocks[1] = net.blocks[0]
    save_model(source, tmp_path / "tied.safetensors")
    load_into(module, tmp_path / "tied.safetensors")
    assert_holds(module, source.state_dict())
    assert "ties to another" in refusal(save(state), module)


# Mismatches


@pytest.mark.parametrize(
    ("theirs", "ours", "cause", "keys"),
    [
        ({"registers": 4}, {}, "the file has register tokens", "1 extra: register_tokens"),
        ({}, {"registers": 4}, "the model has register tokens", "1 missing: register_tokens"),
        ({"registers": 1}, {"registers": 4}, "register tokens is 1 in the file", "1 misshapen"),
        ({"layer_scale": True}, {}, "the file has LayerScale", "4 extra: blocks.0.ls1.gamma"),
        ({"depth": 6}, {}, "the file has 6 blocks and the model 4", "8 extra: blocks.4."),
        ({"depth": 2}, {}, "the file has 2 blocks and the model 4", "8 missing: blocks.2."),
        ({"width": 16}, {}, "the width is 16 in the file and 8", "cls_token is (1, 1, 16)"),
        ({"patch": 2}, {}, "the patch size is 2 in the file and 4", "1 misshapen: patch_embed"),
        ({}, {"classes": 3}, "the model has a classifier head", "2 missing: head.weight"),
        ({"classes": 5}, {"classes": 3}, "classes is 5 in the file and 3", "2 misshapen"),
    ],
)
def test_a_mismatch_names_keys_and_cause_and_loads_nothing(save, theirs, ours, cause, keys):
    module = Net(**ours)
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    message = refusal(save({"model": prefixed("module.", Net(**theirs).state_dict())}), module)
    assert cause in message
    assert keys in message
    assert_holds(module, before)


@pytest.mark.parametrize("name", ["fc_norm.weight", "dist_token", "pos_embed", "blocks.0.head.w"])
def test_an_unknown_extra_weight_is_a_mismatch(save, state, name):
    assert f"1 extra: {name}" in refusal(save(state | {name: torch.ones(8)}))


def test_an_unrelated_or_inner_network_is_named_as_such(save, state):
    assert "another architecture" in refusal(save({"model": nn.Linear(2, 2).state_dict()}))
    assert "keeps under 'backbone.'" in refusal(save(state), nn.ModuleDict({"backbone": Net()}))


def test_siblings_are_read_only_on_a_mismatch_and_up_to_the_one_that_fits(save, state):
    built = []

    def architectures():
        for width in (4, 16, 32):
            built.append(width)
            yield f"net{width}", {k: tuple(v.shape) for k, v in Net(width).state_dict().items()}

    load_into(Net(), save(state), architectures=architectures)
    assert built == []
    wide = save({"model": Net(16).state_dict()}, "wide.pt")
    assert "It would fit net16." in refusal(wide, architectures=architectures)
    assert built == [4, 16]


# Pickles


@each_format
def test_settings_beside_the_weights_do_not_get_in_the_way(save, options):
    source, module = Net(), Net()
    loop = []
    loop.append(loop)
    tree = {
        "model": Settings(source.named_parameters()),
        "args": argparse.Namespace(lr=0.1, out=Path("out")),
        "scores": [np.float64(0.5), np.arange(3), deque([1, 2]), {1, 2}, b"raw", loop],
        "history": defaultdict(list, loss=[1.0]),
        "criterion": nn.CrossEntropyLoss(),
    }
    load_into(module, save(tree, **options))
    assert_holds(module, source.state_dict())


@each_format
@pytest.mark.parametrize(
    "payload",
    [
        lambda path: Call(os.mkdir, str(path)),
        lambda path: Call(exec, f"open({str(path)!r}, 'w').close()"),
        lambda path: Call(Path.touch, path),
    ],
    ids=["os", "exec", "method"],
)
def test_pickled_code_never_runs(tmp_path, save, state, payload, options):
    trace, module = tmp_path / "trace", Net()
    path = save({"model": state, "hook": payload(trace)}, **options)
    load_into(module, path)
    assert_holds(module, state)
    assert not trace.exists()
    torch.load(path, weights_only=False)
    assert trace.exists(), "the payload must work where it is allowed to"


def test_a_plain_pickle_is_refused_unread(tmp_path):
    (tmp_path / "weights.pt").write_bytes(pickle.dumps(Call(os.mkdir, str(tmp_path / "trace"))))
    assert "plain pickle" in refusal(tmp_path / "weights.pt")
    assert not (tmp_path / "trace").exists()


@each_format
@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: {"model": net, "epoch": 3}])
def test_a_pickled_model_gives_its_state_dict(save, options, wrap):
    saved, module = Net(), Net()
    saved.register_buffer("cache", torch.ones(2), persistent=False)
    load_into(module, save(wrap(saved), **options))
    torch.testing.assert_close(module.state_dict(), saved.state_dict())


def test_a_pickled_model_that_holds_itself_is_refused(save):
    net = Net()
    net._modules["again"] = net
    assert "holds itself" in refusal(save(net))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused(tmp_path):
    torch.jit.trace(nn.Linear(2, 2), torch.ones(2)).save(str(tmp_path / "script.pt"))
    assert "TorchScript" in refusal(tmp_path / "script.pt", nn.Linear(2, 2))


# Damaged and absent files


@pytest.mark.parametrize("kept", [0.002, 0.3, 0.999])
@pytest.mark.parametrize("kind", ["zip", "legacy", "safetensors"])
def test_a_truncated_file_is_named_as_such(tmp_path, save, state, kind, kept):
    if kind == "safetensors":
        save_file(state, path := tmp_path / "weights.safetensors")
    else:
        path = save(state, **FORMATS[kind])
    whole = path.read_bytes()
    path.write_bytes(whole[: int(len(whole) * kept)])
    assert " is truncated" in refusal(path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>Sign in</html>", "HTML"),
        (bytes(2000), "zeros"),
        (b'{"error": "not found"}', "no weight_map"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "not a checkpoint"),
    ],
    ids=range(6),
)
def test_what_is_not_a_checkpoint_is_named(tmp_path, content, words):
    (tmp_path / "model.safetensors").write_bytes(content)
    assert words in refusal(tmp_path)


def test_other_archives_and_weightless_files_are_named(tmp_path, save, state):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(save(state), "weights.pt")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(save(state), "weights.pt")
    assert "not one that torch.save wrote" in refusal(tmp_path / "a.zip")
    assert "Unpack it" in refusal(tmp_path / "a.tar")
    assert "holds no weights" in refusal(save({"epoch": 3}))


@pytest.mark.parametrize("kind", ["zip", "legacy"])
def test_random_damage_raises_nothing_but_checkpoint_errors(tmp_path, save, state, kind):
    whole, dice, refused = save(state, **FORMATS[kind]).read_bytes(), random.Random(0), 0
    for number in range(100):
        damaged = bytearray(whole)
        damaged[dice.randrange(2000)] ^= 1 << dice.randrange(8)
        (path := tmp_path / f"{number}.pt").write_bytes(damaged)
        try:
            load_into(Net(), path)
        except CheckpointError:
            refused += 1
    assert refused > 25


def test_only_what_is_not_there_yet_is_unavailable(tmp_path, save, state):
    with pytest.raises(UnavailableError, match="does not exist"):
        load_into(Net(), tmp_path / "later.pt")
    assert "holds no checkpoint" in refusal(tmp_path)
    (tmp_path / "link").symlink_to("gone.pt")
    assert "broken link" in refusal(tmp_path / "link")
    (tmp_path / "train.log").touch()
    with pytest.raises(UnavailableError, match="not written a checkpoint yet"):
        load_into(Net(), tmp_path)
    save(state, "a.pt")
    assert load_into(Net(), tmp_path).note == "loaded a.pt"
    save(state, "b.pt")
    assert "Name one: a.pt, b.pt" in refusal(tmp_path)


# transformers


def tiny_transformer(class_name, **options):
    import transformers

    cls = getattr(transformers, class_name)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    return randomise(cls(cls.config_class(image_size=8, patch_size=4, **sizes, **options)))


def load_transformer(model, path):
    from vitcheck.models.checkpoints.transformers_layout import converter

    return load_into(model, path, convert=converter(model))


@pytest.mark.parametrize(
    ("class_name", "options"),
    [
        ("Dinov2Model", {}),
        ("Dinov2Model", {"use_swiglu_ffn": True}),
        ("Dinov2WithRegistersModel", {"use_swiglu_ffn": True}),
        ("Dinov2ForImageClassification", {"use_swiglu_ffn": True}),
        ("DINOv3ViTModel", {"intermediate_size": 8}),
        ("ViTForImageClassification", {"intermediate_size": 8}),
    ],
)
def test_both_of_transformers_layouts_load(tmp_path, save, class_name, options):
    source = tiny_transformer(class_name, **options)
    source.save_pretrained(tmp_path / "whole")
    source.save_pretrained(tmp_path / "shards", max_shard_size="2KB")
    for path in (
        tmp_path / "whole",
        tmp_path / "whole/model.safetensors",
        tmp_path / "shards",
        tmp_path / "shards/model.safetensors.index.json",
        save({"state_dict": prefixed("model.", source.state_dict())}),
    ):
        model = tiny_transformer(class_name, **options)
        load_transformer(model, path)
        assert_holds(model, source.state_dict())


def test_a_classifier_s_file_fills_a_backbone_but_not_the_reverse(tmp_path):
    classifier, backbone = map(tiny_transformer, ("Dinov2ForImageClassification", "Dinov2Model"))
    classifier.save_pretrained(tmp_path / "classifier")
    assert "ignored classifier" in load_transformer(backbone, tmp_path / "classifier").note
    assert_holds(backbone, classifier.dinov2.state_dict())
    backbone.save_pretrained(tmp_path / "backbone")
    with pytest.raises(CheckpointError, match=r"2 missing: classifier\.weight"):
        load_transformer(classifier, tmp_path / "backbone")


def test_a_missing_or_lone_shard_is_named(tmp_path):
    tiny_transformer("Dinov2Model").save_pretrained(tmp_path, max_shard_size="2KB")
    first, *_, last = sorted(tmp_path.glob("*.safetensors"))
    assert "one shard of several" in refusal(first)
    last.unlink()
    assert f"{last.name}, which is missing" in refusal(tmp_path)


def test_a_saved_processor_gives_the_normalisation(tmp_path, state):
    save_file(state, tmp_path / "model.safetensors")
    config = tmp_path / "preprocessor_config.json"
    config.write_text(json.dumps({"image_mean": [0.1, 0.2, 0.3], "image_std": 0.5}))
    loaded = load_into(Net(), tmp_path)
    assert (loaded.mean, loaded.std) == ((0.1, 0.2, 0.3), (0.5, 0.5, 0.5))
    config.write_text(json.dumps({"image_mean": 0.5, "image_std": 0}))
    assert "cannot normalise" in refusal(tmp_path)


def test_processor_config_goes_first_as_in_transformers(tmp_path, state):
    import transformers

    save_file(state, tmp_path / "model.safetensors")
    transformers.BitImageProcessor(image_mean=[0.9] * 3).save_pretrained(tmp_path)
    assert load_into(Net(), tmp_path).mean == (0.9,) * 3
    nested = transformers.BitImageProcessor(image_mean=[0.1, 0.2, 0.3]).to_json_string()
    (tmp_path / "processor_config.json").write_text(f'{{"image_processor": {nested}}}')
    theirs, loaded = (
        transformers.BitImageProcessor.from_pretrained(tmp_path),
        load_into(Net(), tmp_path),
    )
    assert loaded.mean == tuple(theirs.image_mean) == (0.1, 0.2, 0.3)


@pytest.mark.parametrize("mean", [(0.1, 0.2, 0.3), (0.1, 0.2, 0.3, 0.4), (0.1,)])
def test_lightly_s_fine_tuning_gives_one_mean_and_std_for_each_channel(save, mean):
    source, module = (nn.Sequential(nn.Conv2d(len(mean), 2, 1)) for _ in range(2))
    std = tuple(2 * value for value in mean)
    tree = {
        "model_init_args": {"image_normalize": {"mean": mean, "std": std}},
        "train_model": prefixed("model.backbone.", source.state_dict()),
    }
    loaded = load_into(module, save(tree))
    assert (loaded.mean, loaded.std) == (mean, std)
    tree["model_init_args"]["image_normalize"] = None
    loaded = load_into(module, save(tree, "plain.pt"))
    assert loaded.mean is None


@pytest.mark.hub
@pytest.mark.parametrize(
    ("repo", "class_name"),
    [
        ("facebook/dinov2-small", "Dinov2Model"),
        ("google/vit-base-patch16-224", "ViTForImageClassification"),
    ],
)
def test_the_hub_s_file_gives_what_from_pretrained_gives(repo, class_name):
    import transformers
    from huggingface_hub import hf_hub_download

    published = getattr(transformers, class_name).from_pretrained(repo)
    with torch.device("meta"):
        model = type(published)(published.config)
    load_transformer(model.to_empty(device="cpu"), Path(hf_hub_download(repo, "model.safetensors")))
    expected = published.state_dict()
    assert all(torch.equal(value, expected[name]) for name, value in model.state_dict().items())


# lightly-train

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)


def tiny_lightly():
    from lightly_train._models.package_helpers import get_wrapped_model

    return get_wrapped_model("dinov2/_vittest14", 3, load_weights=False).get_model()


@pytest.fixture(scope="module", params=["distillation", "dino"])
def lightly_run(request, tmp_path_factory):
    """A real run of two steps. DINO's last.ckpt holds two networks, of which one is exported."""
    from PIL import Image

    root = tmp_path_factory.mktemp(request.param)
    for number in range(4):
        Image.effect_noise((32, 32), 50).save(root / f"{number}.png")
    method_args = {
        "distillation": {"teacher": "dinov2/_vittest14"},
        "dino": {"hidden_dim": 8, "bottleneck_dim": 8, "output_dim": 8},
    }
    transform_args = {"image_size": (28, 28), "normalize": {"mean": MEAN, "std": STD}}
    if request.param == "dino":
        transform_args["local_view"] = {"num_views": 1, "view_size": (14, 14)}
    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng(devices=[]):
        patch.setenv("LIGHTLY_TRAIN_EVENTS_DISABLED", "1")
        import lightly_train

        lightly_train.pretrain(
            out=root / "run",
            data=[str(path) for path in root.glob("*.png")],
            model="dinov2/_vittest14",
            method=request.param,
            method_args=method_args[request.param],
            transform_args=transform_args,
            epochs=1,
            batch_size=2,
            num_workers=0,
            accelerator="cpu",
            precision="32-true",
            loggers={"tensorboard": None},
        )
    return root / "run"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [".", "exported_models/exported_last.pt", "checkpoints/last.ckpt"])
def test_lightly_s_folder_export_and_last_checkpoint_agree(lightly_run, name):
    model = tiny_lightly()
    loaded = load_into(model, lightly_run / name)
    assert_holds(model, torch.load(lightly_run / "exported_models/exported_last.pt"))
    assert (loaded.mean, loaded.std) == (MEAN, STD)


@pytest.mark.filterwarnings("ignore")
def test_either_of_lightly_s_files_serves_without_the_other(lightly_run, tmp_path):
    run = shutil.copytree(lightly_run, tmp_path / "run")
    export = (run / "exported_models").rename(tmp_path / "away")
    assert load_into(tiny_lightly(), run).note.startswith("loaded last.ckpt: state_dict, prefix")
    assert load_into(tiny_lightly(), export).mean is None

    export.rename(run / "exported_models")
    os.truncate(run / "checkpoints/last.ckpt", 1000)
    loaded = load_into(tiny_lightly(), run)
    assert (loaded.mean, loaded.remark) == (MEAN, "normalisation from train.log")
    (run / "train.log").unlink()
    loaded = load_into(tiny_lightly(), run)
    assert loaded.mean is None
    assert "last.ckpt is truncated" in loaded.note
