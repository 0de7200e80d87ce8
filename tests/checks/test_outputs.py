import json
from pathlib import Path

import detector
import pytest
import torch

import vitcheck
from vitcheck.metrics import output_sketch

SOURCE = f"python:{Path(detector.__file__).as_posix()}:build"


def write(project, **args):
    return project.write({"source": SOURCE, "args": args, "checks": {"health": False}}, checks=None)


def judge(project, form, batch_size=None, **change):
    assert vitcheck.record(write(project, form=form)).ok
    report = vitcheck.run(write(project, form=form, **change), batch_size=batch_size)
    return report, [result for result in report.results if not result.ok]


@pytest.mark.parametrize("form", ["named", "lists", "joined", "anchors", "depth"])
def test_a_change_after_the_backbone_fails_outputs_alone(project, form):
    assert judge(project, form, batch_size=1)[0].ok
    _, failed = judge(project, form, scaled="neck", by=1.02)
    assert [result.check for result in failed] == ["outputs", "outputs"]
    assert "The weights changed, in neck.weight." in failed[0].causes
    if form not in ("lists", "anchors"):  # which give no features to compare first
        assert "the change begins in the neck" in failed[0].message
    assert sum(map(len, project.files().values())) < 60_000


def test_small_scores_are_not_drowned_by_boxes_in_pixels(project):
    assert judge(project, "anchors", scaled="class_head", by=1.01)[1]


def test_the_failure_names_the_output_and_the_head(project):
    _, (failure, _) = judge(project, "named", scaled="box_head", by=0.5)
    assert "changed: boxes by" in failure.finding and "scores" not in failure.finding
    assert "the change begins in the head" in failure.message


def test_the_order_of_detections_is_free_and_that_of_a_maps_rows_is_not(project):
    assert judge(project, "named", edit="reverse")[0].ok
    _, failed = judge(project, "named", edit="drop")
    assert len(failed) == 2 and "boxes went from" in failed[0].finding
    assert len(judge(project, "depth", edit="flip")[1]) == 2


def test_a_head_fault_shows_through_a_lower_precision(project):
    vitcheck.record(write(project, form="depth"))
    assert vitcheck.run(project.suite, precision="bf16").ok
    faulty = write(project, form="depth", scaled="depth_head", by=1.01)
    assert vitcheck.run(faulty, precision="bf16").exit_code == 1


def test_a_backbone_or_classifier_has_no_such_check(project):
    suite = project.write({"checks": {"health": False}}, checks=None)
    for report in (vitcheck.record(suite), vitcheck.run(suite)):
        assert report.ok and {r.check for r in report.results} == {"topk", "pca", "features"}


def test_goldens_without_outputs_pass_and_report_it_missing(project):
    model = {"source": SOURCE, "checks": {"health": False}}
    vitcheck.record(project.write(model, checks=["pca", "features"]))
    suite, before = project.write(model, checks=None), project.files()
    statuses = {(r.check, r.status) for r in vitcheck.run(suite).results}
    assert statuses == {("pca", "pass"), ("features", "pass"), ("outputs", "missing")}
    assert pytest.main([str(suite), "-p", "vitcheck", "-p", "no:unraisableexception"]) == 1
    assert vitcheck.record(suite).ok and vitcheck.run(suite).ok
    assert all(project.files()[name] == before[name] for name in before if "manifest" not in name)
    assert json.loads(project.files()["tiny/manifest.json"])["checks"].keys() >= {"outputs"}


def table(scores, seed=0):
    """Rows of a box, its confidence and its class."""
    boxes = 500 * torch.rand(len(scores), 4, generator=torch.Generator().manual_seed(seed))
    return torch.cat([boxes, torch.tensor(scores)[:, None], torch.ones(len(scores), 1)], 1)


def error(new, golden):
    arrays = output_sketch.to_arrays(output_sketch.capture({"x": golden}, (64, 64)))
    return output_sketch.errors({"x": new}, output_sketch.from_arrays(arrays), 1e-3)["x"]


SCORES = [0.93, 0.87, 0.81, 0.66, 0.58, 0.42]


def replaced(row, score):
    rows = table(SCORES)
    rows[row] = table([score], seed=1)[0]
    return rows


@pytest.mark.parametrize(
    ("new", "golden", "same"),
    [
        (replaced(5, 0.42), table(SCORES), True),
        (replaced(2, 0.810001), table(SCORES), True),
        (table(SCORES), table([*SCORES, 0.250001]), True),
        (table([*SCORES, 0.250001]), table(SCORES), True),
        (table([]), table([0.250001]), True),
        (table([]), table([]), True),
        (replaced(2, 0.81), table(SCORES), False),
        (replaced(5, 0.41), table(SCORES), False),
        (table(SCORES[:5]), table(SCORES), False),
        (table([]), table(SCORES), False),
        (table(SCORES), table([]), False),
        (table([s + 1e-6 for s in SCORES], seed=1), table(SCORES), False),
        (table([0.900001], seed=1), table([0.9]), False),
    ],
    ids=[
        "a tie at the end of a top k",
        "a tie in non-maximum suppression",
        "lost at the threshold",
        "gained at the threshold",
        "the only one lost at the threshold",
        "nothing then or now",
        "one box moved",
        "the last one is another",
        "the last one is lost",
        "all are lost",
        "all are new",
        "all boxes moved",
        "the only box moved",
    ],
)
def test_only_near_ties_may_change_a_list(new, golden, same):
    assert (error(new, golden) <= 1e-3) == same


def test_the_sketch_estimates_the_true_error_of_a_mask():
    stream = torch.Generator().manual_seed(0)
    golden, noise = torch.randn(2, 21, 64, 64, generator=stream)
    assert error(golden + 0.1 * noise, golden) == pytest.approx(0.1, rel=0.2)
    classes = golden.argmax(0)
    flipped = classes.clone()
    flipped[0, 0] += 1
    assert error(flipped, classes) < 1e-3 < error(classes.roll(1, 0), classes)


def test_audit_plants_faults_in_the_neck_and_the_heads(project):
    changes = ["neck", "head", "detection-order", "batch-size-*", "image-order"]
    (model,) = vitcheck.audit(write(project), changes=changes).models
    assert len(model.named("caught")) == 8 and len(model.named("passed")) == 4
    (model,) = vitcheck.audit(
        project.write({"source": SOURCE}, checks=["features"]), changes=["neck"]
    ).models
    assert len(model.named("missed")) == 3 and "outputs" in model.remedy.model_dump_json()
