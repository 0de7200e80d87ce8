"""The pictures of the labelled checks, from a real run, in headless Chromium."""

from pathlib import Path

import box_data
import labelled_data as data
from playwright.sync_api import expect
from test_report_html import visit  # noqa: F401

import vitcheck


def test_a_failure_shows_its_classes_confusion_and_worst_images(project, visit):  # noqa: F811
    data.classes(Path("val"), spread=10, names=["<b>ant&amp;", "bee", "cat"])
    data.scenes(Path("scenes"), 8)
    floor = {"teacher": "big", "min_retention": 0.9}
    checks = {"knn": {"folder": "val", **floor}, "segmentation": {"folder": "scenes", **floor}}
    report = vitcheck.run(data.suite(project, checks, {"blind": 1.0}, teacher={}))
    page, evidence = visit(report), report.results[0].evidence

    knn = page.locator(".result[data-check=knn]")
    worst = min(evidence.classes, key=lambda each: each.value - each.teacher)
    expect(knn.locator(".classes tbody th").first).to_have_text(worst.name)
    expect(knn.locator(".confusion tbody th")).to_have_text(["<b>ant&amp;", "bee", "cat"])
    shares = [str(round(100 * count / 8) or "") for row in evidence.confusion for count in row]
    expect(knn.locator(".confusion tbody td")).to_have_text(shares)
    titles = knn.locator(".example").first.locator(".thumbnails > span")
    expect(titles).to_contain_text(["image", "the student says", "the teacher says"])

    examples = page.locator(".result[data-check=segmentation] .example")
    expect(examples).to_have_count(4)
    captions = examples.first.locator(".thumbnails").first.locator("figcaption")
    expect(captions).to_contain_text(["image", "mask", "teacher", "student"])
    drawn = "all => all.every(image => image.naturalWidth > 0 && image.width > 20)"
    assert page.locator(".example img").evaluate_all(drawn)
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_scorecard_on_boxes_opens_with_the_worst_images_and_their_boxes(project, visit):  # noqa: F811
    boxes = box_data.write(Path("boxes"), {"train": 24, "val": 24})
    student = f"python:{box_data.__file__}:build"
    keys = {"teacher": project.tiny, "size": 64, "finetune_steps": 2, "pictures": True}
    page = visit(vitcheck.grade(student, images=boxes, **keys))
    captions = page.locator("#mistakes .example").first.locator("figcaption")
    expect(captions).to_contain_text(["true boxes", "teacher", "student"])
    expect(captions.first).to_be_visible()
    expect(page.locator("h2").first).to_contain_text("boxes")
