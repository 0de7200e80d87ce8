"""PEFT adapters. The right values are the outputs of the peft model that saved them."""

from __future__ import annotations

import copy
import json
import os
import sys

import peft
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from vitcheck.errors import CheckpointError, ModelError, UnavailableError
from vitcheck.models.checkpoints import load_into
from vitcheck.models.checkpoints.adapter import apply_adapter
from vitcheck.models.loading import open_model
from vitcheck.spec import ModelSpec

IMAGES = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
WEIGHTS = "adapter_model.safetensors"
# The names of transformers 4, which the hub's adapters have.
OLD_NAMES = {
    "Dinov2": {"layer.": "layer.", "q_proj": "attention.query", "v_proj": "attention.value"},
    "ViT": {"layers.": "encoder.layer.", "q_proj": "attention.query", "v_proj": "attention.value"},
}


def tiny(name="Dinov2Model", **options):
    torch.manual_seed(0)
    if name == "timm":
        sizes = {"img_size": 16, "embed_dim": 8, "depth": 2, "num_heads": 2, "num_classes": 3}
        return timm.create_model("vit_tiny_patch16_224", **sizes).eval()
    kind = getattr(transformers, name)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = kind(kind.config_class(image_size=16, patch_size=8, **sizes, **options))
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return model.eval()


def tune(base, folder, config=None, **saving):
    config = config or peft.LoraConfig(r=2, target_modules=["fc1"])
    model = peft.get_peft_model(copy.deepcopy(base), config)
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(folder, **saving)
    return model.eval()


@torch.no_grad()
def output(model):
    found = model(IMAGES)
    return found if isinstance(found, torch.Tensor) else found[0]


def refusal(module, path):
    with pytest.raises(CheckpointError) as caught:
        apply_adapter(module, path)
    return str(caught.value)


def edit(folder, change):
    save_file(change(load_file(folder / WEIGHTS)), folder / "edited")
    (folder / "edited").replace(folder / WEIGHTS)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("Dinov2Model", peft.LoraConfig(r=2, target_modules=["q_proj", "fc1"], bias="all")),
        ("Dinov2Model", peft.LoraConfig(r=2, target_modules="all-linear", use_dora=True)),
        ("Dinov2Model", peft.LoHaConfig(r=2, target_modules=["fc2"])),
        ("Dinov2Model", peft.IA3Config(target_modules=["k_proj"], feedforward_modules=[])),
        ("DINOv3ViTModel", peft.LoraConfig(r=2, target_modules=["v_proj", "patch_embeddings"])),
        (
            "ViTForImageClassification",
            peft.LoraConfig(r=2, target_modules=["v_proj"], modules_to_save=["classifier"]),
        ),
        ("timm", peft.LoraConfig(r=2, target_modules=["qkv"], modules_to_save=["head"])),
    ],
)
def test_the_merged_module_gives_what_peft_gives(tmp_path, name, config):
    base = tiny(name)
    expected, before = output(tune(base, tmp_path, config)), output(base)
    names = list(base.state_dict())
    merged, note = apply_adapter(base, tmp_path)
    assert (type(merged), list(merged.state_dict())) == (type(base), names)
    assert all(weight.requires_grad for weight in merged.parameters())
    torch.testing.assert_close(output(merged), expected, rtol=1e-4, atol=1e-4)
    assert (expected - before).abs().max() > 0.01
    assert note.startswith(f"merged the {config.peft_type.value} adapter")


@pytest.mark.parametrize("family", OLD_NAMES)
def test_the_hub_s_layer_names_and_another_head_apply(tmp_path, family):
    name, options = f"{family}ForImageClassification", {"alpha_pattern": {"v_proj": 3}}
    config = peft.LoraConfig(
        r=2, target_modules=["q_proj", "v_proj"], modules_to_save=["classifier"], **options
    )
    tuned = tune(tiny(name, num_labels=5), tmp_path, config)

    def respell(text):
        for new, old in OLD_NAMES[family].items():
            text = text.replace(new, old)
        return text

    edit(tmp_path, lambda state: {respell(key): value for key, value in state.items()})
    file = tmp_path / "adapter_config.json"
    old = {"target_modules": ["query", "value"], "alpha_pattern": {"value": 3}}
    file.write_text(json.dumps(json.loads(file.read_text()) | old))

    classifier = tiny(name, num_labels=5)
    backbone = copy.deepcopy(classifier.base_model)
    classifier.classifier = torch.nn.Linear(classifier.classifier.in_features, 9)
    merged, note = apply_adapter(classifier, tmp_path)
    torch.testing.assert_close(output(merged), output(tuned), rtol=1e-4, atol=1e-4)
    assert note.endswith("into 4 layers; its classifier has 5 classes, not 9")

    merged, note = apply_adapter(backbone, tmp_path)
    expected = output(tuned.get_base_model().base_model)
    torch.testing.assert_close(output(merged), expected, rtol=1e-4, atol=1e-4)
    assert note.endswith("ignored classifier")

    edit(tmp_path, lambda state: {k: v for k, v in state.items() if ".value." not in k})
    assert "4 weights are missing" in refusal(tiny(name), tmp_path)


def test_a_suite_s_adapter_goes_over_its_checkpoint(tmp_path):
    base = tiny()
    base.config.save_pretrained(tmp_path / "source")
    torch.save(base.state_dict(), tmp_path / "base.pt")
    expected = output(tune(base, tmp_path / "lora").merge_and_unload())
    paths = {"checkpoint": tmp_path / "base.pt", "adapter": tmp_path / "lora"}
    spec = ModelSpec("tuned", f"hf:{tmp_path / 'source'}", **paths)
    with open_model(spec, torch.device("cpu")) as model:
        torch.testing.assert_close(output(model.network.module), expected)
        assert "merged the LORA adapter lora into 2 layers" in model.notes


def test_an_adapter_for_another_model_is_refused(tmp_path):
    tune(tiny(), tmp_path)
    assert "have another shape" in refusal(tiny(mlp_ratio=2), tmp_path)
    assert "match no layer" in refusal(tiny("timm"), tmp_path)
    assert "fc1" in refusal(tiny("DINOv3ViTModel"), tmp_path)
    edit(tmp_path, lambda state: {k.replace("layer.1", "layer.7"): v for k, v in state.items()})
    message = refusal(tiny(), tmp_path)
    assert "2 weights match no layer of the model: encoder.layer.7" in message
    assert "2 weights are missing from the file: encoder.layer.1" in message


def test_an_adapter_in_a_pickle_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "trace"),)

    expected = output(tune(tiny(), tmp_path, safe_serialization=False))
    file = tmp_path / "adapter_model.bin"
    torch.save(torch.load(file) | {"hook": MakesFolder()}, file)
    merged, _ = apply_adapter(tiny(), tmp_path)
    torch.testing.assert_close(output(merged), expected, rtol=1e-4, atol=1e-4)
    assert not (tmp_path / "trace").exists()


def test_absent_and_damaged_adapters_are_named(tmp_path, monkeypatch):
    with pytest.raises(UnavailableError, match="does not exist"):
        apply_adapter(tiny(), tmp_path / "later")
    assert f"has no {WEIGHTS}" in refusal(tiny(), tmp_path)
    tune(tiny(), tmp_path)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "peft", None)
        with pytest.raises(ModelError, match=r"vitcheck\[peft\]"):
            apply_adapter(tiny(), tmp_path)
    os.truncate(tmp_path / WEIGHTS, 100)
    assert "is truncated" in refusal(tiny(), tmp_path)
    for text in ("{", "[]", "{}", '{"peft_type": "OTHER"}'):
        (tmp_path / "adapter_config.json").write_text(text)
        assert "is not a PEFT configuration" in refusal(tiny(), tmp_path)
    (tmp_path / "adapter_config.json").unlink()
    assert "has no adapter_config.json" in refusal(tiny(), tmp_path)


def test_an_adapter_given_as_a_checkpoint_says_which_key_to_use(tmp_path):
    tuned = tune(tiny(), tmp_path)
    torch.save(peft.get_peft_model_state_dict(tuned), tmp_path / "lora.pt")
    torch.save(tuned.state_dict(), tmp_path / "unmerged.pt")
    for name in (".", WEIGHTS, "lora.pt"):
        with pytest.raises(CheckpointError, match=r"is a PEFT adapter.*`adapter:`"):
            load_into(tiny(), tmp_path / name)
    with pytest.raises(CheckpointError, match="merge_and_unload"):
        load_into(tiny(), tmp_path / "unmerged.pt")
    save_file(tiny().state_dict(), tmp_path / "model.safetensors")
    assert "applied only by `adapter:`" in load_into(tiny(), tmp_path).note
