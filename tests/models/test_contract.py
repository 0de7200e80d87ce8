"""Every family of every source, held to its library's own outputs and preprocessing."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace

import families
import pytest
import torch
from PIL import Image

import vitcheck
from vitcheck.checks.diagnosis import canary
from vitcheck.data import images
from vitcheck.models.loading import open_model
from vitcheck.reports import summary
from vitcheck.runner import Runner, Settings, plan
from vitcheck.spec import ModelSpec
from vitcheck.spec.registry import SOURCES

PARTS = ("features", "cls", "logits")
TAKES_BGR = {"hf:mobilevit"}


def load(source, **keys):
    with open_model(ModelSpec("model", source, **keys), torch.device("cpu")) as model:
        return model


def noise(height, width, count=2):
    return torch.randn(count, 3, height, width, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module", params=families.FAMILIES)
def pair(request, tmp_path_factory):
    """A family's name, the library's model, and the same weights as vitcheck loads them."""
    family = families.FAMILIES[request.param](tmp_path_factory.mktemp("family"))
    return request.param, family, load(family.source, **family.keys)


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def assert_same_outputs(family, model, batch):
    ours, theirs = model.forward(batch, "fp32"), family.expected(batch)
    others = theirs.pop("others", {})
    assert ("outputs" in ours.kinds) == bool(others)
    for name, values in others.items():
        torch.testing.assert_close(
            [own[name] for own in ours.others], list(values), check_dtype=False
        )
    assert {part for part in PARTS if getattr(ours, part) is not None} == theirs.keys()
    for part, value in theirs.items():
        assert not torch.equal(value[0], value[1]), "the library's output ignores its input"
        torch.testing.assert_close(getattr(ours, part), value, atol=1e-5, rtol=1e-5)
    return ours


def test_every_source_has_a_family():
    with_family = {name.partition(":")[0] for name in families.FAMILIES}
    # rfdetr is not in dev: see test_rfdetr.py. A results file has no tensors.
    assert with_family == SOURCES.built_in.keys() - {"rfdetr", "predictions"}


def test_outputs_equal_the_librarys(pair):
    _, family, model = pair
    assert_same_outputs(family, model, noise(model.recipe.size, model.recipe.size))
    if family.stride:
        ours = assert_same_outputs(family, model, noise(2 * family.stride, 3 * family.stride))
        assert ours.grid == (2, 3)


def test_stages_and_norms_are_the_same_on_every_pass(pair):
    *_, model = pair
    batch = noise(model.recipe.size, model.recipe.size, 1)
    first, second = model.forward(batch, "fp32"), model.forward(batch, "fp32")
    torch.testing.assert_close((first.stages, first.norms), (second.stages, second.norms))


def test_pixels_equal_the_librarys_or_a_note_says_otherwise(pair):
    name, family, model = pair
    said = [note for note in model.notes if note.startswith("preprocessing")]
    if family.preprocess is None:
        assert said
        return
    assert not any("differs" in note for note in said)
    photo = Image.open(images.sample_path("chelsea")).convert("RGB")
    ours = model.normalise(torch.from_numpy(images.render(photo, model.view))[None], model.recipe)
    theirs = family.preprocess(photo)
    theirs = theirs.flip(0) if name in TAKES_BGR else theirs
    levels = (ours[0] - theirs).abs() * torch.tensor(model.recipe.std)[:, None, None] * 255
    # Pillow rounds to 8 bits after each direction of a resize, and torchvision only at the end.
    assert levels.max() < 2.5 and levels.mean() < 0.35


@contextmanager
def zeroed(weight):
    kept = weight.clone()
    weight.zero_()
    yield
    weight.copy_(kept)


def judged(model, folder, mode="run"):
    """The report of the default golden checks on a loaded model."""
    entry = {"source": model.spec.source, "checks": {"health": False}}
    suite = vitcheck.make_suite(
        {"images": ["sample:chelsea"], "models": {"model": entry}}, base=folder
    )
    settings = Settings(mode=mode, device="cpu", opener=lambda *_: nullcontext(replace(model)))
    with Runner([suite], plan(suite, recording=mode == "record"), settings) as runner:
        return runner.run()


def test_zeroing_a_weight_that_the_library_uses_fails_the_default_goldens(pair, tmp_path):
    name, family, model = pair
    batch, held = model.canary_input(model.recipe), dict(model.network.module.named_parameters())
    golden = canary.capture(model.canary) | canary.capture_others(model.canary, model.recipe.shape)
    assert judged(model, tmp_path, "record").ok
    sound = judged(model, tmp_path)
    assert sound.ok

    @contextmanager
    def without(key):
        if name.startswith("onnx"):
            with zeroed(family.module.get_parameter(key)):
                families.export(family.module, tmp_path / "zeroed.onnx")
            yield load(f"onnx:{tmp_path / 'zeroed.onnx'}", **family.keys)
        else:
            with zeroed(held.get(key, torch.empty(0))):
                yield replace(model)

    def canary_fails(changed):
        """It is a tenth of the cost of a run, which compares the same numbers with this limit."""
        errors = canary.errors(changed.canary, golden)
        errors |= canary.output_errors(changed.canary, golden, canary.LIMITS["exact"])
        return max(errors.values()) > canary.LIMITS["exact"]

    before, confirmed = family.output(batch), False
    weights = list(family.module.named_parameters())
    if sum(weight.numel() for _, weight in weights) > 1e6 or len(weights) > 120:
        weights = weights[:2] + weights[-10:]  # a misread loses one end of a network
    for key, weight in reversed(weights):
        with without(key) as changed:
            if canary_fails(changed):
                confirmed = confirmed or judged(changed, tmp_path).exit_code == 1
                assert confirmed, key
                continue
        if key.split(".")[0] not in summary.headline(sound):
            with zeroed(weight):  # so it must move the library's own output by little or nothing
                for new, old in zip(family.output(batch), before, strict=True):
                    assert (new - old).float().norm() <= 3e-3 * old.float().norm(), key
    assert confirmed
