"""What `compare` and `grade` really make of whole models, in a terminal and in a browser."""

import contextlib
import json
import re
from pathlib import Path

import box_data
import colour_models as models
import labelled_data
import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect
from test_report_answers import CUT_FIGURES
from test_report_html import visit  # noqa: F401
from test_report_terminal import printed

import vitcheck
from vitcheck.reports import glossary, html, markdown
from vitcheck.results import Evidence

OLD, SAME, WORSE = (f"predictions:{name}.json" for name in ("old", "same", "<b>worse"))
BOXES = {"images": "boxes/data.yaml", "pictures": True}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("whole")


@pytest.fixture(autouse=True)
def _in_root(root, monkeypatch):
    monkeypatch.chdir(root)


@pytest.fixture(scope="module")
def missed(root):
    """By image, how many objects the worse detector misses."""
    with contextlib.chdir(root):
        file = box_data.write(Path("boxes"), {"val": 40})
        file.write_text(json.dumps({"val": "images/val", "names": models.NAMES}))
        models.results_file("old.json", "boxes")
        models.results_file("same.json", "boxes", seed=1)
        return models.results_file("<b>worse.json", "boxes", blind_in=30)


@pytest.fixture(scope="module")
def detectors(root, missed):
    with contextlib.chdir(root):
        return vitcheck.compare(OLD, SAME, WORSE, **BOXES)


@pytest.fixture(scope="module")
def photos(root):
    """Class folders and scenes, with sound weights and weights that never say the last class."""
    with contextlib.chdir(root):
        labelled_data.classes(Path("classes"), (16, 16, 16), spread=12, names=models.NAMES)
        labelled_data.scenes(Path("scenes"), 20, spread=10)
        for run in "12":
            models.save(f"old{run}.pt")
            models.save(f"new{run}.pt", bias=100)


@pytest.fixture
def page_of(visit):  # noqa: F811
    """On a dark phone, where nothing may be cut off, or speak of distillation."""

    def open_report(report):
        page = visit(report)
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.evaluate(CUT_FIGURES) == []
        assert not re.search("student|teacher|feature map", page.text_content("main"), re.I)
        expect(page.locator("#answers a").first).to_be_in_viewport()
        return page

    return open_report


def test_the_terminal_answers_first_and_gives_a_pass_one_sentence(detectors, missed):
    lines = printed(detectors).splitlines()
    assert len(lines) <= 24 and max(map(len, lines[:-1])) <= 80
    assert lines[0].startswith(f"FAIL  {WORSE} is worse than {OLD}")
    assert lines[-1] == f"Failed: {WORSE} is worse than {OLD}"
    text = " ".join(" ".join(lines).split())
    assert f"lost {sum(missed.values())} of 80 objects" in text and "fell for cat" in text
    open_drop = next(r for r in detectors.results if r.model == SAME).metrics["map_unseen_drop"]
    passed = "\n".join(lines).split("PASS")[1].split("\n\n")[0]
    assert f"{open_drop:.3f}" in passed and "objects" not in passed
    assert text.count("`category_id`s") == 1 and "every model: " in text
    assert markdown.render(detectors).count("is worse than") == 1


def test_the_page_says_which_detector_is_worse_on_which_classes_and_objects(
    page_of, detectors, missed
):
    page = page_of(detectors)
    worse = detectors.graded[1]
    first = page.locator("#answers li").first
    expect(first).to_contain_text(f"{WORSE} is worse than {OLD}")
    expect(first).to_contain_text(f"{worse.change['head_map'].value:+.3f}")
    section = page.locator("#model-1")
    classes = section.locator("table").first.locator("tbody th")
    expect(classes.first).to_have_text("cat")
    assert sorted(classes.all_inner_texts()) == models.NAMES
    drawn = {
        Path(each.locator("h4").text_content()).stem: each.locator(".lost").count()
        for each in section.locator(".compared").all()
    }
    assert drawn == missed

    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(section.locator("summary").first).to_be_in_viewport()
    passed = page.locator("#model-2")
    expect(passed.locator("table").first).to_be_hidden()
    passed.locator("summary").first.press("Enter")
    expect(passed.locator("table").first).to_be_visible()


def test_a_model_that_passes_but_is_worse_than_the_best_has_its_lost_classes_named(page_of, missed):
    report = vitcheck.grade([OLD, WORSE], **BOXES)
    assert report.ok
    assert "it lost on cat" in " ".join(printed(report).split("\nPASS")[0].split())
    page = page_of(report)
    marked = page.locator("#classes td.fail")
    expect(marked).to_have_attribute("data-title", "cat")
    expect(marked.locator("xpath=../th")).to_have_text(WORSE)


def test_a_page_stays_under_10_mb_however_many_models_fail(detectors):
    """A record holds 24 pictures at most, so the size of the data set does not count."""
    result, card = detectors.results[1], detectors.graded[1]
    changes, random = result.evidence.changes, np.random.default_rng(0)

    def failure(name):
        picture = changes.pictures[0]
        drawn = [picture.model_copy(update={"photo": random.bytes(60_000)}) for _ in range(24)]
        evidence = Evidence(changes=changes.model_copy(update={"pictures": drawn}))
        return result.model_copy(update={"model": name, "evidence": evidence})

    names = [f"model {number}" for number in range(40)]
    cards = (detectors.reference, *(card.model_copy(update={"model": name}) for name in names))
    many = detectors.model_copy(update={"results": [*map(failure, names)], "scorecard": cards})
    page = html.render(many)
    assert len(page.encode()) < 10e6
    assert all('class="compared"' in part for part in page.split('id="model-')[1:])


def test_the_page_of_segmenters_shows_the_lost_class_with_labels_and_without(page_of, photos):
    both = (f"{models.SEGMENTER}={name}" for name in ("old1.pt", "new1.pt"))
    report = vitcheck.compare(*both, images="scenes", size=32, pictures=True)
    page = page_of(report)
    expect(page.locator("#model-1 tbody th").first).to_have_text("2")
    first = page.locator(".compared").first
    mask = np.array(Image.open(f"scenes/masks/{Path(first.locator('h4').inner_text()).stem}.png"))
    expect(first.locator("[data-role=new] small")).to_contain_text(f"{(mask >= 2).mean():.1%}")

    both = (f"{models.SEGMENTER}={name}" for name in ("old1.pt", "new1.pt"))
    report = vitcheck.compare(*both, images="scenes/images", size=32, pictures=True)
    assert report.exit_code == 1
    page = page_of(report)
    expect(page.locator("#model-1 tbody th").first).to_have_text("cat")
    expect(page.locator(".compared [data-role=new] small").first).to_contain_text("differ")


@pytest.mark.parametrize("seeds", [False, True])
def test_the_page_of_classifiers_shows_the_lost_class_and_its_images(page_of, photos, seeds):
    both = (f"{models.CLASSIFIER}={name}{'*' if seeds else 1}.pt" for name in ("old", "new"))
    report = vitcheck.compare(*both, images="classes", size=32, seeds=seeds, pictures=True)
    assert (report.exit_code, report.graded[0].lost) == (1, 16)
    page = page_of(report)
    expect(page.locator("#answers")).to_contain_text("cat (0.00, from 1.00)")
    row = page.locator(".classes tbody tr").first.locator("th, td")
    expect(row).to_have_text(["cat", "1.00", "0.00", "-1.00"])
    expect(page.locator(".answers figure:has(img:visible)")).to_contain_text(["cat → "] * 16)


def test_with_no_labels_the_page_shows_the_images_that_an_export_names_otherwise(page_of, photos):
    example = (torch.zeros(1, 3, 32, 32),)
    keys = {"output_names": ["logits"], "dynamo": False}
    torch.onnx.export(models.shy(100).eval(), example, "new.onnx", **keys)
    both = f"{models.CLASSIFIER}=old1.pt", "new.onnx"
    report = vitcheck.compare(*both, images="classes/*/*.png", size=32, pictures=True)
    (result,) = report.results
    assert (result.check, result.status) == ("agreement", "fail")
    assert [name for name in result.metrics if not glossary.meaning("agreement", name)] == []
    page = page_of(report)
    expect(page.locator("#answers")).to_contain_text("16 of 48 images")
    expect(page.locator(".answers figure:has(img:visible)")).to_contain_text(["cat → "] * 16)
