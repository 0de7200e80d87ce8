import warnings
from pathlib import Path

import detector
import onnx
import pytest
import tiny
import torch
from onnxruntime.quantization import quantize_dynamic

import vitcheck
from vitcheck.reports import summary

DETECTOR = f"python:{Path(detector.__file__).as_posix()}:build"


class Outputs(torch.nn.Module):
    def __init__(self, module, pick):
        super().__init__()
        self.module, self.pick = module, pick

    def forward(self, images):
        return self.pick(self.module(images))


def export(module, pick, path, names, shape=(1, 3, 64, 64), **options):
    """By tracing, which takes a tenth of the time of the exporter that the example uses."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Outputs(module, pick).eval(),
            (torch.zeros(shape),),
            path,
            input_names=["images"],
            output_names=names,
            dynamo=False,
            **options,
        )
    return path


def export_tiny(path, names=("features", "cls_token", "logits"), module=None, **options):
    def pick(outputs):
        return outputs["features"], outputs["cls_token"], outputs["logits"]

    return export(module or tiny.build(), pick, path, list(names), **options)


@pytest.fixture
def judge(project):
    """The report on `model.onnx`, held to the tiny model's goldens."""

    def judge(batch_size=None, **keys):
        copy = {"source": "onnx:../model.onnx", "golden_of": "tiny", **keys}
        suite = project.write(models={"tiny": {"source": project.tiny}, "copy": copy})
        assert vitcheck.record(suite, k="tiny").ok
        return vitcheck.run(suite, k="copy", batch_size=batch_size)

    return judge


def worst(report, metric):
    return max(result.metrics[metric] for result in report.results if metric in result.metrics)


@pytest.mark.parametrize(
    "options",
    [{}, {"shape": (3, 3, 64, 64)}, {"dynamic_axes": {"images": {0: "batch"}}}],
    ids=["batch of 1", "batch of 3", "any batch"],
)
def test_a_faithful_export_passes(judge, options):
    export_tiny("model.onnx", **options)
    report = judge()
    assert report.counts["pass"] == len(report.results) == 6


def test_an_export_that_is_not_square_runs_at_its_own_shape(project):
    export_tiny("model.onnx", shape=(1, 3, 48, 80))
    copy = {"source": "onnx:../model.onnx", "golden_of": "tiny"}
    models = {"tiny": {"source": project.tiny, "size": [48, 80]}, "copy": copy}
    assert vitcheck.record(project.write(models=models, size=None), k="tiny").ok
    assert vitcheck.run(project.suite, k="copy").counts["pass"] == 6


def test_an_export_of_other_weights_fails(judge):
    export_tiny("model.onnx", module=tiny.build(fault="nudge"))
    assert judge().exit_code == 1


def test_outputs_with_other_names_are_chosen_by_args(judge):
    export_tiny("model.onnx", names=("grid", "token", "scores"))
    assert judge(args={"cls_token": "token", "logits": "scores"}).ok
    assert "Did you mean 'scores'" in judge(args={"logits": "score"}).results[0].message
    assert "Did you mean 'logits'" in judge(args={"logit": "scores"}).results[0].message


def test_an_int8_copy_needs_its_tolerance_and_does_not_depend_on_batching(judge):
    export_tiny("fp32.onnx", dynamic_axes={"images": {0: "batch"}})
    quantize_dynamic("fp32.onnx", "model.onnx", op_types_to_quantize=["MatMul"], reduce_range=True)
    assert judge().exit_code == 1
    stated = {"features": {"max_error": 0.5}}
    alone, together = (judge(size, tolerance="quantized", checks=stated) for size in (1, 2))
    assert alone.ok and {result.check for result in alone.results} == {"features", "agreement"}
    assert worst(alone, "agreement_low") == pytest.approx(worst(together, "agreement_low"), 1e-4)
    assert worst(alone, "error") == pytest.approx(worst(together, "error"), rel=1e-4)


def test_an_export_can_be_audited(project, judge):
    export_tiny("model.onnx")
    assert judge().ok
    changes = ["bgr-model", "head-zero", "gelu-tanh", "unloaded-all", "fp16", "batch-size-3"]
    (model,) = vitcheck.audit(project.suite, k="copy", changes=changes).models
    assert model.named("caught") == ["bgr-model", "head-zero"]
    assert model.named("passed") == ["batch-size-3"]
    assert model.named("not applicable") == ["unloaded-all", "gelu-tanh", "fp16"]


def cut_short(path):
    path.write_bytes(export_tiny(path).read_bytes()[:5000])


def without_its_data(path):
    onnx.save(onnx.load(export_tiny(path)), path, save_as_external_data=True, location="weights")
    path.with_name("weights").unlink()


def bare(path, shape, pick=lambda images: images):
    export(torch.nn.ReLU(), pick, path, ["output"], shape)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: None, "is not there"),
        (lambda path: path.mkdir(), "is a folder"),
        (lambda path: path.touch(), "must be a whole ONNX file"),
        (cut_short, "must be a whole ONNX file"),
        (without_its_data, "with its .data file"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "lfs pull"),
        (lambda path: torch.save({}, path), "PyTorch weights go in `checkpoint:`"),
        (lambda path: bare(path, (1, 64, 64, 3)), "but takes images tensor(float) [1, 64, 64, 3]"),
        (lambda path: bare(path, (1, 3, 64, 48)), "takes 64x48 px only"),
        (lambda path: export_tiny(path, dynamic_axes={"images": {3: "width"}}), "both sides fixed"),
        (lambda path: bare(path, (1, 3, 32, 32)), "takes 32 px only"),
        (lambda path: bare(path, (1, 3, 64, 64), lambda x: x.mean((2, 3))), "no classifier head"),
    ],
)
def test_a_bad_file_is_an_error_that_says_why(project, make, words):
    make(project.root / "model.onnx")
    report = vitcheck.run(project.write({"source": "onnx:../model.onnx"}))
    assert report.exit_code == 2
    assert words in report.results[0].message


@pytest.mark.hub
def test_dinov2_passes_when_exported_well_and_fails_with_a_wrong_position_resize(project):
    import transformers

    source = "facebook/dinov2-small"
    module = transformers.AutoModel.from_pretrained(source)
    table = module.embeddings.position_embeddings.detach()

    def save(name):
        names, shape = ["last_hidden_state"], (1, 3, 112, 112)
        export(module, lambda output: output.last_hidden_state, name, names, shape)

    save("good.onnx")
    # The usual way round an operator that a runtime lacks: a table resized beforehand, bilinearly.
    grid = table[:, 1:].mT.unflatten(2, (37, 37))
    small = torch.nn.functional.interpolate(grid, (8, 8), mode="bilinear").flatten(2).mT
    module.embeddings.interpolate_pos_encoding = lambda *_: torch.cat([table[:, :1], small], 1)
    save("wrong.onnx")
    quantize_dynamic(
        "good.onnx",
        "int8.onnx",
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        reduce_range=True,
    )
    copies = {
        name: {"source": f"onnx:../{name}.onnx", "golden_of": "torch"}
        for name in ("good", "wrong", "int8")
    }
    copies["declared"] = copies["int8"] | {"tolerance": "quantized"}
    suite = project.write(
        size=112, checks=["pca", "features"], models={"torch": {"source": f"hf:{source}"}, **copies}
    )
    results = vitcheck.record(suite).results
    statuses = {name: {r.status for r in results if r.model == name} for name in copies}
    assert statuses == {"good": {"pass"}, "wrong": {"fail"}, "int8": {"fail"}, "declared": {"pass"}}


def copy_of(project, original, **keys):
    """The report on `model.onnx` under the default checks."""
    copy = {"source": "onnx:../model.onnx", "golden_of": "tiny", **keys}
    models = {"tiny": original, "copy": copy}
    models = {name: entry | {"checks": {"health": False}} for name, entry in models.items()}
    assert vitcheck.record(project.write(models=models, checks=None), k="tiny::").ok
    report = vitcheck.run(project.suite, k="copy")
    return report.model_copy(update={"deselected": {}})


@pytest.mark.parametrize("name", ["output", "usual"])
@pytest.mark.parametrize(("role", "check"), [("logits", "topk"), ("cls_token", "features")])
def test_an_export_of_one_vector_is_checked_on_it_with_no_caveat(project, role, check, name):
    names = [role if name == "usual" else name]
    export(tiny.build(), lambda outputs: outputs[role], "model.onnx", names)
    report = copy_of(project, {"source": project.tiny})
    assert summary.verdict(report) == "Passed" and {r.check for r in report.results} == {check}
    export(tiny.build(fault="nudge"), lambda outputs: outputs[role], "model.onnx", names)
    assert copy_of(project, {"source": project.tiny}).exit_code == 1


def test_an_export_of_the_pooled_map_is_held_to_the_mean_patch(project):
    original = {"source": DETECTOR, "args": {"form": "depth"}}
    for pool, code in ((torch.mean, 0), (torch.amax, 1)):
        pick = lambda outputs, pool=pool: pool(outputs["features"], (2, 3))  # noqa: E731
        export(detector.build("depth"), pick, "model.onnx", ["embedding"])
        assert copy_of(project, original).exit_code == code


def test_an_export_that_shares_no_output_is_an_error(project):
    export(tiny.build(), lambda outputs: outputs["logits"][:, :3], "model.onnx", ["scores"])
    report = copy_of(project, {"source": project.tiny})
    assert report.exit_code == 2 and "{logits: scores}" in report.results[0].message


@pytest.mark.parametrize(
    ("form", "pick", "names"),
    [
        ("anchors", lambda found: found, ["output0"]),
        ("depth", lambda found: found["depth"], ["output"]),
    ],
)
def test_a_whole_models_export_is_held_to_its_outputs(project, form, pick, names):
    original = {"source": DETECTOR, "args": {"form": form}}
    export(detector.build(form), pick, "model.onnx", names)
    assert summary.verdict(copy_of(project, original)) == "Passed"
    export(detector.build(form, scaled="neck", by=1.02), pick, "model.onnx", names)
    assert copy_of(project, original).exit_code == 1


def test_an_export_may_give_any_number_of_detections(project):
    class Found(torch.nn.Module):
        def forward(self, images):
            rows = images[0, 0, ::4, :4]
            return rows[rows[:, 0] > rows.mean()]

    export(Found(), lambda boxes: boxes, "model.onnx", ["boxes"])
    suite = project.write({"source": "onnx:../model.onnx"}, checks=["outputs"])
    assert vitcheck.record(suite).ok and vitcheck.run(suite, batch_size=1).counts["pass"] == 2


@pytest.mark.parametrize(
    ("change", "where"),
    [
        ({"fault": "nudge", "block": 0}, "in block 0."),
        ({"fault": "nudge", "block": 3}, "in block 3."),
        ({"fault": "skip", "block": 1}, "in block 1."),
        ({"seed": 1}, "is unknown."),
    ],
)
def test_the_first_block_in_which_an_export_departs_is_named(judge, change, where):
    export_tiny("model.onnx", module=tiny.build(**change))
    assert all(where in result.message for result in judge().results if not result.ok)
    assert judge().exit_code == 1
