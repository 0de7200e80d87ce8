"""`accuracy`, held to scikit-learn on the logits that the module itself gives."""

import json

import labelled_data as data
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics

import vitcheck
from vitcheck import reports
from vitcheck.reports import summary


class Nearest(data.Patches):
    """Its head takes an image for the class of the nearest colour, of those in `order`."""

    def __init__(self, order, lean, labels):
        super().__init__(0, 0.0)
        self.labels = labels
        self.head = torch.nn.Linear(3, len(order))
        centres = (torch.tensor(data.COLOURS[list(order)]).float() / 255 - 0.5) / 0.25
        self.head.weight.data, self.head.bias.data = 2 * centres, -centres.square().sum(1)
        self.head.bias.data[0] += lean

    def forward(self, images):
        return super().forward(images) | {"logits": self.head(images.mean((2, 3)))}


def build(order=(0, 1, 2), lean=0.0, labels=None):
    return Nearest(order, lean, labels)


SOURCE = f"python:{__file__}:build"


@pytest.fixture
def write(project):
    data.classes(project.root / "val", (30, 20, 25), spread=45)

    def write(options=None, keys=None, **args):
        model = {"source": SOURCE, "args": args, "preprocess": data.PREPROCESS, **(keys or {})}
        checks = {"accuracy": {"folder": "../val", **(options or {})}}
        return project.write(models={"m": model}, checks=checks, size=32)

    return write


def logits_of(project, **args):
    files = sorted((project.root / "val").glob("*/*.png"))
    pixels = torch.tensor(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2)
    with torch.no_grad():
        logits = build(**args)((pixels / 255 - 0.5) / 0.25)["logits"].numpy()
    return files, np.array([data.NAMES.index(file.parent.name) for file in files]), logits


FLOOR = {"min_accuracy": 0.5}


def test_its_scores_are_scikit_learns(project, write):
    (result,) = vitcheck.run(write(FLOOR | {"k": 2})).results
    _, truth, logits = logits_of(project)
    recalls = metrics.recall_score(truth, logits.argmax(1), average=None)
    expected = {
        "accuracy": metrics.accuracy_score(truth, logits.argmax(1)),
        "top_k_accuracy": metrics.top_k_accuracy_score(truth, logits, k=2),
        "recall": min(recalls),
    }
    assert 0.6 < expected["accuracy"] < expected["top_k_accuracy"]
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected)
    assert [each.value for each in result.evidence.classes] == pytest.approx(recalls)
    assert vitcheck.run(write({"min_recall": min(recalls) + 0.01})).exit_code == 1


def test_classes_are_matched_by_name_and_any_other_way_is_stated(write):
    plain = vitcheck.run(write(FLOOR))
    assert "in sorted order" in " ".join(plain.models[0].notes)
    names = ["Cat", "ant", "bee"]
    for suite in (
        lambda: write(FLOOR, order=(2, 0, 1), labels=names),
        lambda: write(FLOOR, {"labels": names}, order=(2, 0, 1)),
    ):
        report = vitcheck.run(suite())
        assert report.results[0].metrics == plain.results[0].metrics
        assert not any("order" in note for note in report.models[0].notes)
    misread = vitcheck.run(write(FLOOR, order=(2, 0, 1)))
    assert misread.exit_code == 1 and "in another order" in " ".join(misread.models[0].notes)


@pytest.mark.parametrize(
    ("keys", "args", "words"),
    [
        ({}, {"labels": ["ant", "bee", "dog"]}, "no class named 'cat'"),
        ({}, {"order": (0, 1, 2, 3)}, "4 classes with no names, and the data 3"),
        ({"labels": ["ant", "bee"]}, {}, "has 2 names, and its head 3"),
        ({"source": f"python:{data.__file__}:build"}, {}, "no classifier head"),
    ],
)
def test_a_head_that_does_not_fit_the_data_is_an_error(write, keys, args, words):
    report = vitcheck.run(write(FLOOR, keys, **args))
    assert report.exit_code == 2 and words in report.results[0].message


def test_a_class_that_the_data_lacks_is_a_wrong_answer(project, write):
    args = {"order": (0, 1, 2, 3), "labels": [*data.NAMES, "grey"]}
    _, truth, logits = logits_of(project, **args)
    (result,) = vitcheck.run(write({"min_accuracy": 0}, **args)).results
    assert 3 in logits.argmax(1)
    assert result.metrics["accuracy"] == pytest.approx(np.mean(logits.argmax(1) == truth))


def flips_of(project, before, after):
    files, truth, then = logits_of(project, **before)
    was, now = then.argmax(1) == truth, logits_of(project, **after)[2].argmax(1) == truth
    names = np.array([f"{file.parent.name}/{file.stem}" for file in files])
    return [*names[was & ~now]], [*names[now & ~was]]


def test_a_better_release_passes_and_still_shows_what_it_broke(project, write, browser):
    assert vitcheck.record(write(lean=6.0)).ok
    broken, fixed = flips_of(project, {"lean": 6.0}, {"lean": -1.0})
    assert 0 < len(broken) < len(fixed)
    report = vitcheck.run(write(lean=-1.0), pictures=True)
    assert report.ok and f"broke {len(broken)} image" in summary.headline(report)
    reports.write(report, json=project.root / "r.json", html=project.root / "r.html")
    flips = json.loads((project.root / "r.json").read_text())["results"][0]["evidence"]["flips"]
    for key, expected in (("broken", broken), ("fixed", fixed)):
        assert [each["image"].removesuffix(".png") for each in flips[key]] == expected
    page = browser.new_page()
    page.goto((project.root / "r.html").as_uri())
    assert page.locator("#flips img:visible").count() == len(broken) + len(fixed)
    assert broken[0] in project.cli("run", project.suite).text

    assert vitcheck.run(write({"max_broken": len(broken)}, lean=-1.0)).ok
    assert vitcheck.run(write({"max_broken": len(broken) - 1}, lean=-1.0)).exit_code == 1
    assert vitcheck.record(project.suite).exit_code == 1


def test_two_swapped_classes_fail_the_ratchet(write):
    vitcheck.record(write())
    assert vitcheck.run(write(order=(0, 2, 1))).exit_code == 1


def test_a_copy_with_no_class_names_takes_its_originals(project, write):
    shared = {"source": SOURCE, "preprocess": data.PREPROCESS}
    original = shared | {"args": {"order": (2, 0, 1), "labels": ["cat", "ant", "bee"]}}
    original["checks"] = {"accuracy": {"folder": "../val", "max_broken": 0}}
    copy = shared | {"args": {"order": (2, 0, 1)}, "golden_of": "m"}
    suite = project.write(models={"m": original, "copy": copy}, checks=["topk"], size=32)
    report = vitcheck.record(suite)
    assert report.ok and ("copy", "accuracy") in {(r.model, r.check) for r in report.results}


def test_a_sweep_ranks_by_the_head_and_names_what_the_last_broke(project, write):
    for name, order in {"v1": (0, 1, 2), "v2": (0, 2, 1)}.items():
        torch.save(build(order).state_dict(), f"{name}.pt")
    report = vitcheck.sweep(write({"min_accuracy": 0}), "m", "v*.pt")
    broken, _ = flips_of(project, {}, {"order": (0, 2, 1)})
    assert (report.main_score, report.best) == ("head_accuracy", report.ranking[0].model)
    assert f"{len(broken)} images that were right in v1" in " ".join(report.conclusion)
