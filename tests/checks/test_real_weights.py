"""DINOv2-S against the committed goldens, with default thresholds: what passes, fails, and why."""

import copy
import functools
import json
from pathlib import Path

import pytest
import torch
import transformers

import vitcheck
from vitcheck.errors import UnavailableError
from vitcheck.inference import devices
from vitcheck.models.hub import HubRevision

pytestmark = pytest.mark.hub

ROOT = Path(__file__).parents[2]
QUICKSTART = ROOT / "suites" / "quickstart.yaml"
SMALL, REVISION = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"


@pytest.fixture(scope="module")
def published():
    return transformers.AutoModel.from_pretrained(SMALL, revision=REVISION)


@pytest.fixture
def model(published):
    return copy.deepcopy(published)


def run(model, k="chelsea", **options):
    return vitcheck.run(
        QUICKSTART, modules={"dinov2-small": model}, k=f"dinov2 and ({k})", **options
    )


def failure(model):
    report = run(model, "features and chelsea")
    assert report.exit_code == 1
    return report.results[0]


def test_another_batch_size_thread_count_and_attention_kernel_pass(model, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    model.set_attn_implementation("eager")
    report = run(model, "pca or features", batch_size=5)
    assert report.ok and {result.conditions for result in report.results} == {"same pixels, fp32"}


def test_pixel_noise_passes_but_hides_no_wrong_eps(model, alter_pixels):
    alter_pixels("noise")
    report = run(model, "pca or features")
    assert report.ok and all("pixel noise" in result.conditions for result in report.results)
    for part in model.modules():
        if isinstance(part, torch.nn.LayerNorm):
            part.eps = 1e-5
    assert failure(model).finding.startswith("canary_error")


def test_bf16_passes(model):
    avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if not avx512 and devices.is_slow(torch.device("cpu"), "bf16"):
        pytest.skip("bf16 takes minutes on this CPU")
    assert run(model, precision="bf16").ok


@pytest.mark.parametrize("block", range(12))
def test_a_fault_is_placed_in_its_block(model, block):
    model.encoder.layer[block].mlp.fc2.weight.data *= 1.05
    result = failure(model)
    assert (
        result.evidence.begins == f"block {block}" and f"encoder.layer.{block}." in result.message
    )


def test_a_skipped_block_fails(model):
    del model.encoder.layer[6]
    assert "begins in block 6" in failure(model).message


def test_one_nan_weight_fails(model):
    model.encoder.layer[3].mlp.fc1.weight.data[0, 0] = torch.nan
    assert "not finite" in failure(model).message


def test_a_changed_position_embedding_is_named(model):
    model.embeddings.position_embeddings.data *= 0.9
    assert "the position embedding changed" in failure(model).message


def test_a_position_embedding_resized_another_way_is_named(model):
    resize = model.embeddings.interpolate_pos_encoding
    model.embeddings.interpolate_pos_encoding = lambda *given: resize(*given).roll(1, 1)
    assert "position embedding or how it is resized" in failure(model).message


def test_bgr_input_is_named(model, alter_pixels):
    alter_pixels("bgr")
    assert "BGR" in failure(model).message


@pytest.mark.parametrize("words", ["BGR", "mean and std of 0.5"])
def test_an_input_mistake_inside_the_model_is_named(model, words):
    mean, std = torch.tensor([vitcheck.Recipe.mean, vitcheck.Recipe.std])[..., None, None]
    mistake = (lambda x: x.flip(1)) if words == "BGR" else (lambda x: (x * std + mean - 0.5) / 0.5)
    model.embeddings.patch_embeddings.register_forward_pre_hook(lambda _, given: mistake(given[0]))
    result = failure(model)
    assert words in result.message and result.evidence.begins == "input"


def test_mean_and_std_of_a_half_exit_1_from_the_command_line(project):
    entry = {"source": f"hf:{SMALL}", "revision": REVISION, "preprocess": {"mean": 0.5, "std": 0.5}}
    suite = project.write(
        models={"dinov2-small": entry},
        golden=str(ROOT / "golden/quickstart"),
        size=None,
        checks=["features"],
    )
    ran = project.cli("run", suite, "--json", "report.json")
    assert ran.code == 1 and ran.text.count("the normalisation went from") == 1
    assert json.loads(Path("report.json").read_text())["summary"]["fail"] == 2


@pytest.mark.parametrize(
    "repo",
    [
        SMALL,
        "google/vit-base-patch16-224",
        "facebook/dinov2-with-registers-small",
        "facebook/dinov2-base",
    ],
)
def test_published_models_pass_health_and_one_golden_fits_in_64_kb(project, repo):
    try:
        HubRevision.open(repo, None).weights()
    except UnavailableError:
        pytest.skip(f"{repo} is out of reach")
    report = vitcheck.record(
        project.write({"source": f"hf:{repo}"}, size=None, checks=None, images=["sample:coffee"])
    )
    assert report.ok and "health" in {result.check for result in report.results}
    assert sum(map(len, project.files().values())) <= 64_000


def spoil(model, how):
    torch.manual_seed(2)  # by chance, its content CKA is a little over the untrained network's
    fresh = transformers.AutoModel.from_config(model.config)
    if how == "half-loaded":
        model.encoder.layer[6:].load_state_dict(fresh.encoder.layer[6:].state_dict())
    elif how == "no MLPs":
        for layer, untrained in zip(model.encoder.layer[:2], fresh.encoder.layer, strict=False):
            layer.mlp = untrained.mlp
    elif how == "collapsed":
        model.layernorm.weight.data *= 1e-3
    elif how == "nan":
        model.layernorm.bias.data[0] = torch.nan
    return fresh if how == "random" else model


@pytest.mark.parametrize(
    ("how", "words", "taught"),
    [
        ("random", "untrained", ("fail", "skip")),
        ("half-loaded", "blocks 6, 7, 8, 9, 10, 11", None),
        ("no MLPs", "blocks 0, 1.", None),
        ("collapsed", "collapsed", None),
        ("nan", "NaN", ("fail",)),
    ],
)
def test_a_broken_student_fails_with_its_cause(project, model, how, words, taught):
    models = {
        "student": {"source": f"hf:{SMALL}"},
        "teacher": {"source": f"hf:{SMALL}", "revision": REVISION, "reference": True},
    }
    suite = project.write(
        models=models,
        size=84 if taught else None,  # a teacher brings the built-in images
        checks={"health": {}, "teacher": {"model": "teacher"} if taught else False},
    )
    health, *teacher = vitcheck.run(suite, modules={"student": spoil(model, how)}).results
    assert health.status == "fail" and words in health.message
    assert len(teacher) == bool(taught)
    assert all(each.status in taught and "is trained" not in each.message for each in teacher)
