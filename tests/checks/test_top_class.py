"""`topk` counts the images whose top class changed."""

import pytest
import tiny
import torch

import vitcheck
from vitcheck import reports
from vitcheck.reports import summary


def tilted(lift=0.0):
    """A head whose first two classes are near-tied on every image, and lead the rest."""
    model = tiny.build()
    with torch.no_grad():
        model.head.weight.mul_(0.01)
        model.head.bias.copy_(torch.tensor([3, 3 + lift, 0, -1, -2, -3, -4, -5]))
    return model


@pytest.fixture
def judged(project):
    project.photos(12)
    source = f"python:{__file__}:tilted"

    def judged(**options):
        copy = {
            "source": source,
            "args": {"lift": -0.01},
            "golden_of": "a",
            "tolerance": "quantized",
        }
        models = {"a": {"source": source, "args": {"lift": 0.01}}, "copy": copy}
        suite = project.write(models=models, images="../photos", checks={"topk": options})
        vitcheck.record(suite)
        return vitcheck.run(suite, pictures=True)

    return judged


def top_classes(report, model):
    own = (r for r in report.results if (r.model, r.check) == (model, "topk"))
    return {result.image: result.predictions[0].index for result in own}


def test_a_copy_may_swap_near_tied_classes(judged):
    (result,) = (result for result in judged().results if result.model == "copy")
    assert (result.check, result.status, result.metrics["broken"]) == ("agreement", "pass", 0)


def test_a_copy_within_its_limit_says_how_many_top_classes_changed(judged, project):
    report = judged(max_changed_images=12)
    then, now = top_classes(report, "a"), top_classes(report, "copy")
    changed = [image for image in then if then[image] != now[image]]
    assert changed and report.ok
    assert f"the top class of copy changed in {len(changed)} of 12 images" in summary.headline(
        report
    )
    reports.write(report, html=project.root / "page.html")
    assert (
        f"The top class changed: {len(changed)} of 12" in (project.root / "page.html").read_text()
    )

    assert judged(max_changed_images=len(changed)).ok
    failed = [r for r in judged(max_changed_images=len(changed) - 1).results if not r.ok]
    assert [result.image for result in failed] == changed
    assert "the top class went from 'Samoyed' to 'tabby, tabby cat'" in failed[0].finding
