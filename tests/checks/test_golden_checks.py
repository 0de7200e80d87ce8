"""`topk`, `pca` and `features` on the tiny model: life cycle, conditions and diagnosis."""

import shutil

import numpy as np
import pytest
import tiny
import torch
from PIL import Image

import vitcheck
from vitcheck.data import images


def statuses(report):
    return {result.status for result in report.results}


def first(report, check):
    return next(result for result in report.results if result.check == check)


@pytest.mark.parametrize("check", ["topk", "pca", "features"])
def test_life_cycle(project, check):
    shutil.copy(images.sample_path("chelsea"), "photo.png")
    keys = {"checks": {check: {}}, "images": ["../photo.png"]}
    suite = project.write(**keys)
    missing = vitcheck.run(suite)
    assert (statuses(missing), missing.exit_code) == ({"missing"}, 1)
    assert not project.golden.exists()
    assert vitcheck.record(suite).results[0].change == "new"
    assert vitcheck.run(suite).exit_code == 0

    project.write({"args": {"seed": 1}}, **keys)
    before = project.files()
    assert statuses(vitcheck.run(suite)) == {"fail"}
    assert project.files() == before
    assert vitcheck.record(suite).results[0].change == "updated"
    assert vitcheck.run(suite).exit_code == 0

    Image.open("photo.png").save("photo.png", compress_level=0)
    assert vitcheck.run(suite).exit_code == 0, "the same pixels, saved again"
    shutil.copy(images.sample_path("coffee"), "photo.png")
    assert statuses(vitcheck.run(suite)) == {"stale"}
    assert vitcheck.record(suite).ok and vitcheck.run(suite).ok


@pytest.fixture
def recorded(project):
    assert vitcheck.record(project.write()).ok
    return project.suite


@pytest.mark.parametrize("force", [False, True])
def test_non_finite_output_fails_and_is_never_recorded(project, recorded, force):
    before = project.files()
    project.write({"args": {"fault": "nan"}})
    for report in (vitcheck.run(recorded), vitcheck.record(recorded, force=force)):
        assert statuses(report) == {"fail"}
        assert all("not finite" in result.message for result in report.results)
    assert project.files() == before


def test_pixel_noise_widens_the_limits_but_not_the_canarys(project, recorded, alter_pixels):
    alter_pixels("noise")
    report = vitcheck.run(recorded)
    features = first(report, "features")
    assert report.ok and "pixel noise" in features.conditions
    assert features.metrics["error"] > 1e-3
    project.write({"args": {"eps": 1e-2}})
    features = first(vitcheck.run(recorded), "features")
    assert features.status == "fail" and features.finding.startswith("canary_error")


def test_a_lower_precision_widens_the_limits_but_not_the_canarys(project, recorded):
    report = vitcheck.run(recorded, precision="bf16")
    assert report.ok and "bf16" in first(report, "features").conditions
    assert first(report, "features").metrics["error"] > 1e-3
    project.write({"args": {"eps": 1e-2}})
    assert first(vitcheck.run(recorded, precision="bf16"), "features").finding.startswith(
        "canary_error"
    )


def test_a_golden_recorded_in_bf16_passes_in_fp32(project):
    assert vitcheck.record(project.write(), precision="bf16").ok
    assert vitcheck.run(project.suite).ok


def test_a_model_with_no_patch_grid_has_its_canary_in_topk(project):
    suite = project.write({"args": {"grid": False}}, checks={"topk": {}})
    vitcheck.record(suite)
    project.write({"args": {"grid": False, "eps": 1e-2}}, checks={"topk": {}})
    assert "canary_error" in vitcheck.run(suite, precision="bf16").results[0].finding


@pytest.mark.parametrize(
    ("change", "words"), [("bgr", "channel order"), ("shift", "decoding or resizing")]
)
def test_a_larger_input_change_fails_whatever_the_limits(
    project, recorded, alter_pixels, change, words
):
    project.write(checks={"pca": {"min_ssim": 0}})
    alter_pixels(change)
    result = vitcheck.run(recorded).results[0]
    assert result.status == "fail" and words in result.message
    assert result.evidence.begins == "input"


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"preprocess": {"mean": 0.5, "std": 0.5}}, "normalisation went from mean 0.485"),
        (
            {"preprocess": {"interpolation": "bilinear"}},
            "interpolation went from bicubic to bilinear",
        ),
        ({"size": 96}, "size went from 64 to 96"),
        ({"args": {"width": 32}}, "features went from 8 x 8 x 48 to 8 x 8 x 32"),
        ({"args": {"fault": "skip", "block": 3}}, "3 blocks ran, where the golden has 4"),
        ({"args": {"fault": "nudge", "block": 1}}, "The weights changed, in blocks.1."),
        ({"args": {"eps": 1e-2}}, "The weights are the same."),
    ],
)
def test_a_failure_names_its_cause(project, recorded, model, words):
    project.write(model)
    result = first(vitcheck.run(recorded), "features")
    assert result.status == "fail" and words in result.message


@pytest.mark.parametrize("fault", ["nudge", "skip", "nan"])
@pytest.mark.parametrize("block", range(4))
def test_a_fault_is_placed_in_its_block_alike_for_every_image(project, recorded, fault, block):
    project.write({"args": {"fault": fault, "block": block}})
    results = vitcheck.run(recorded, k="features").results
    assert {result.evidence.begins for result in results} == {f"block {block}"}
    assert len({result.causes for result in results}) == 1


@pytest.mark.parametrize(
    ("part", "begins"), [("head", "head"), ("norm", "features"), ("embed", "embedding")]
)
def test_a_fault_outside_the_blocks_is_placed(recorded, part, begins):
    model = tiny.build()
    getattr(model, part).weight.data *= 1.1
    result = first(vitcheck.run(recorded, modules={"tiny": model}), "features")
    assert result.evidence.begins == begins
    assert "position embedding" not in result.message


def test_a_fault_that_the_canary_misses_is_found_from_the_image(recorded):
    model = tiny.build()
    model.blocks[2].register_forward_hook(
        lambda _, __, out: out if len(out) == 1 else out.roll(1, 1)
    )
    result = first(vitcheck.run(recorded, modules={"tiny": model}), "features")
    assert result.metrics["canary_error"] < 1e-3
    assert (result.status, result.evidence.begins) == ("fail", "block 2")
    assert result.evidence.worst_patches and result.evidence.golden


def test_a_lost_head_fails_even_where_checks_are_left_to_default(project):
    suite = project.write({"checks": {"health": False}}, checks=None)
    vitcheck.record(suite)
    project.write({"args": {"head": False}, "checks": {"health": False}}, checks=None)
    assert "had one when its golden was recorded" in first(vitcheck.run(suite), "topk").message
    assert vitcheck.record(suite, prune=True).ok and vitcheck.run(suite).ok


class Fixed(torch.nn.Module):
    def __init__(self, logits, labels=None):
        super().__init__()
        self.logits, self.labels = torch.tensor(logits), labels

    def forward(self, batch):
        return {"logits": self.logits.expand(len(batch), -1)}


@pytest.mark.parametrize(
    ("golden", "new", "status"),
    [
        pytest.param(
            [3, 2.0001, 2, 1, 0], [3, 2, 2.0001, 1, 0], "pass", id="near-tied classes may swap"
        ),
        pytest.param(
            [3, 2, 1.0001, 1, 0], [3, 2, 1, 1.0001, 0], "pass", id="or trade places at rank k"
        ),
        pytest.param([3.0, 2, 1, 0, 0], [3.0, 1, 2, 0, 0], "fail", id="others may not"),
        pytest.param([3.0, 2, 1, 0, 0], [3.1, 2, 1, 0, 0], "fail", id="nor may a probability move"),
        pytest.param(
            [30.0, 5, 4, 1, 0], [30.0, 5, 4, 9, 0], "fail", id="nor a newcomer in the tail"
        ),
    ],
)
def test_topk_order(project, golden, new, status):
    suite = project.write(checks={"topk": {"k": 3}})
    vitcheck.record(suite, modules={"tiny": Fixed(golden)})
    assert statuses(vitcheck.run(suite, modules={"tiny": Fixed(new)})) == {status}


def test_topk_notices_reordered_labels_and_a_larger_k(project):
    suite = project.write(checks={"topk": {"k": 2}})
    vitcheck.record(suite, modules={"tiny": Fixed([2.0, 1, 0], ["a", "b", "c"])})
    swapped = {"tiny": Fixed([2.0, 1, 0], ["b", "a", "c"])}
    assert vitcheck.run(suite, modules=swapped).results[0].finding == "changed_labels 2, limit 0"
    assert statuses(vitcheck.run(project.write(checks={"topk": {"k": 3}}), modules=swapped)) == {
        "stale"
    }


def test_an_aligned_map_accepts_a_new_basis_but_not_new_content(project, recorded):
    project.write(checks={"pca": {"basis": "aligned"}})
    turn = torch.linalg.qr(torch.tensor(np.random.default_rng(0).normal(size=(48, 48))).float()).Q
    turned, scrambled = tiny.build(), tiny.build()
    turned.norm.register_forward_hook(lambda _, __, out: out @ turn)
    scrambled.norm.register_forward_hook(lambda _, __, out: out.roll(29, 1))
    report = vitcheck.run(recorded, modules={"tiny": turned})
    assert report.ok and report.results[0].kind == "ratchet"
    before = project.files()
    assert statuses(vitcheck.record(recorded, modules={"tiny": scrambled})) == {"fail"}
    assert project.files() == before


def test_golden_of_holds_a_model_to_anothers_goldens(project):
    def models(**copy):
        return {
            "copy": {"source": project.tiny, "golden_of": "tiny", **copy},
            "tiny": {"source": project.tiny},
        }

    assert vitcheck.record(project.write(models=models())).ok
    assert [folder.name for folder in project.golden.iterdir()] == ["tiny"]
    before = project.files()
    assert (
        vitcheck.record(project.write(models=models(args={"eps": 1e-3})), k="copy").exit_code == 1
    )
    assert project.files() == before
    assert vitcheck.run(project.write(models=models(args={"eps": 1e-3}, tolerance="reduced"))).ok
    assert not vitcheck.run(
        project.write(models=models(args={"seed": 1}, tolerance="quantized"))
    ).ok


def test_a_confident_classifier_with_no_grid_cannot_hide_behind_its_probabilities(project):
    suite = project.write(checks={"topk": {}})
    vitcheck.record(suite, modules={"tiny": Fixed([30.0, 0])})
    assert statuses(vitcheck.run(suite, modules={"tiny": Fixed([20.0, 0])})) == {"fail"}


def test_two_factories_each_get_their_own_helper_module(project):
    for folder, eps in (("old", 1e-6), ("new", 1.0)):
        (project.root / folder).mkdir()
        (project.root / folder / "own_settings.py").write_text(f"EPS = {eps}")
        code = "import own_settings, tiny\ndef build(): return tiny.build(eps=own_settings.EPS)"
        (project.root / folder / "model.py").write_text(code)
    models = {name: {"source": f"python:../{name}/model.py:build"} for name in ("old", "new")}
    models["new"]["golden_of"] = "old"
    report = vitcheck.record(project.write(models=models))
    assert {(r.model, r.status) for r in report.results} == {("old", "pass"), ("new", "fail")}


def test_a_copy_that_shares_no_output_with_its_original_is_an_error(project):
    def outcome(original, copy):
        models = {"tiny": {"args": original}, "copy": {"args": copy, "golden_of": "tiny"}}
        models = {
            k: v | {"source": project.tiny, "checks": {"health": False}} for k, v in models.items()
        }
        report = vitcheck.record(project.write(models=models, checks=None))
        return {result.status for result in report.results if result.model == "copy"}

    assert outcome({"head": False}, {"grid": False}) == {"error"}
    assert outcome({}, {"grid": False}) == {"pass"}


def test_a_half_precision_module_runs_in_its_own_precision(recorded):
    model = tiny.build()
    model.blocks[0].mlp[0].weight.data *= 2e5
    assert "not finite" in vitcheck.run(recorded, modules={"tiny": model.half()}).results[0].message


def test_recording_new_weights_under_pixel_noise_replaces_every_golden(
    project, recorded, alter_pixels
):
    project.write({"args": {"eps": 1e-3}})
    alter_pixels("noise")
    assert {result.change for result in vitcheck.record(recorded).results} == {"updated"}


def test_a_block_that_is_called_by_keyword_keeps_its_number(project):
    def by_keyword(**fault):
        model = tiny.build(**fault)
        for block in model.blocks:
            block.register_forward_pre_hook(
                lambda _, given, __: ((), {"x": given[0]}), with_kwargs=True
            )
        return {"tiny": model}

    vitcheck.record(project.write(), modules=by_keyword())
    report = vitcheck.run(project.suite, modules=by_keyword(fault="nudge", block=2))
    assert first(report, "features").evidence.begins == "block 2"


def test_swapped_blocks_are_not_called_the_same_weights(recorded):
    model = tiny.build()
    model.blocks[1], model.blocks[2] = model.blocks[2], model.blocks[1]
    message = first(vitcheck.run(recorded, modules={"tiny": model}), "features").message
    assert "changed places: blocks.1, blocks.2" in message


def test_a_refused_record_prunes_nothing(project, recorded):
    before = project.files()
    project.write(models={"renamed": {"source": project.tiny, "args": {"fault": "nan"}}})
    assert not vitcheck.record(recorded, prune=True).ok
    assert project.files() == before


def test_a_suite_never_prunes_another_that_shares_its_folder(project, recorded):
    project.write(name="other", golden="../golden/tiny", images=["sample:rocket"])
    assert vitcheck.record(recorded, prune=True).ok
    assert vitcheck.run(project.write()).ok


def test_a_filtered_force_does_not_discard_a_damaged_manifest(project, recorded):
    (project.golden / "tiny" / "manifest.json").write_text("{")
    before = project.files()
    assert vitcheck.record(recorded, force=True, k="topk").exit_code == 2
    assert project.files() == before
    assert vitcheck.record(recorded, force=True).ok


def test_a_copy_inherits_its_originals_checks_but_keeps_its_own_tolerance(project):
    own = {"topk": {"k": 2}, "features": {"max_error": 1e-4}, "pca": False}
    original = {"source": project.tiny, "checks": own, "images": "sample:rocket", "size": 48}
    copy = {"source": project.tiny, "golden_of": "tiny", "tolerance": "quantized"}
    copy["checks"] = {"agreement": False}  # which leaves it to its tensors
    report = vitcheck.record(project.write(models={"tiny": original, "copy": copy}))
    judged = {result.check: result for result in report.results if result.model == "copy"}
    assert report.ok and judged.keys() == {"topk", "features"}
    assert (
        len(judged["topk"].predictions) == 2 and judged["features"].thresholds["max_error"] == 0.5
    )


def test_a_checkpoints_head_that_is_left_out_is_named_in_the_headline(project):
    torch.save(tiny.build().state_dict(), "weights.pt")
    model = {"args": {"head": False}, "checkpoint": "../weights.pt"}
    suite = project.write(model, checks=["features"])
    vitcheck.record(suite)
    assert "BUT in tiny, not checked: head" in project.cli("run", suite).text
