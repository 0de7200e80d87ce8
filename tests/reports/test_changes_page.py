"""The part of a page that shows what changed between two models, in headless Chromium."""

import functools
import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from simulated_detectors import SIZE, scorer_of

from vitcheck.inference.predictions import ClassMap
from vitcheck.metrics import changes
from vitcheck.metrics.mask_scores import MaskScorer
from vitcheck.pictures import changes as pictures
from vitcheck.reports import pages

PAGE = """{% extends "base.html" %}{% from "changes.html" import changes with context %}
{% block style %}{% include "changes.css" %}{% endblock %}
{% block script %}{% include "changes.js" %}{% endblock %}
{% block main %}{% for x in records %}{{ changes(x, new, "old.pt", 24) }}{% endfor %}
{% endblock %}"""
MARKUP = "</script><img src=x onerror=alert(1)>\"'" + "long" * 20
NAMES = [MARKUP, "#1 dog"]
CAT, DOG, NOTHING = (33, 27, 99, 135), (165, 135, 264, 243), (10, 200, 50, 240)
TRUTH = [(0, *CAT), (1, *DOG)]
OLD = [(0, 0.9, *CAT), (1, 0.7, *DOG)]
NEW = [(1, 0.7, *DOG), (1, 0.4, *NOTHING), (0, 0.1, *CAT)]


@pytest.fixture
def paths(tmp_path):
    Image.new("RGB", SIZE, "grey").save(tmp_path / "photo.png")
    return dict.fromkeys([MARKUP, *map(str, range(30))], tmp_path / "photo.png")


@pytest.fixture
def show(browser, tmp_path):
    """On a dark phone. Any console message, script error, dialog or request fails the test."""
    page = browser.new_page(viewport={"width": 360, "height": 700}, color_scheme="dark")
    path, noise = tmp_path / "page.html", []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: noise.append(what))
    page.on("request", lambda request: request.url == path.as_uri() or noise.append(request))

    def open_records(*records):
        template = pages._environment().from_string(PAGE)
        path.write_text(pages.render_template(template, records=records, new=MARKUP), "utf-8")
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    yield open_records
    page.close()
    assert noise == []


def detector(found, truth=TRUTH):
    return scorer_of([(found, truth)] * 30, names=NAMES)


def test_lost_objects_are_marked_and_follow_the_slider(show, paths):
    draw = functools.partial(pictures.boxes, paths)
    record = changes.of_boxes(detector(NEW), detector(OLD), draw=draw)
    page = show(record, record)
    first, second = page.locator(".changes").all()
    expect(first).to_contain_text("It lost 30 of 60 objects")
    expect(first.locator(".compared")).to_have_count(24)
    old, new, _ = first.locator(".compared").first.locator("figure").all()
    expect(old.locator("small")).to_have_text("finds 2 of 2")
    expect(new.locator("small")).to_have_text("finds 1 of 2, 1 lost, 1 wrong")
    expect(new.locator(".lost text")).to_have_text(MARKUP)
    photo = new.locator("img").bounding_box()
    box = new.locator(".lost rect").last.evaluate(
        "x => [x.x, x.y, x.width, x.height].map(side => side.baseVal.value)"
    )
    shares = np.divide(box, [photo["width"], photo["height"]] * 2)
    assert shares == pytest.approx([0.1, 0.1, 0.2, 0.4], abs=0.01)

    page.keyboard.press("Tab")
    page.keyboard.press("Home")
    expect(new.locator("small")).to_have_text("finds 2 of 2, 1 wrong")
    expect(second.locator("[data-role=new] .lost")).to_have_count(24)
    first.get_by_label("Confidence").fill("0.7")
    expect(new.locator("small")).to_have_text("finds 1 of 2, 1 lost")
    expect(new.locator(".right text")).to_be_hidden()
    first.get_by_label("Name every box").check()
    expect(new.locator(".right text")).to_be_visible()


def test_one_detector_alone_and_two_without_labels_are_drawn(show, paths):
    draw = functools.partial(pictures.boxes, paths)
    page = show(
        changes.of_boxes(detector(NEW), draw=draw),
        changes.of_boxes(detector(NEW, []), detector(OLD, []), labelled=False, draw=draw),
        changes.of_boxes(detector(OLD), detector(OLD), draw=draw),
    )
    alone, unlabelled, same = page.locator(".changes").all()
    captions = ".compared >> nth=0 >> figcaption"
    expect(alone.locator(captions)).to_contain_text(["finds 1 of 2, 1 wrong", "truth 2 objects"])
    expect(unlabelled.locator(captions)).to_contain_text(["old.pt 2 objects", "1 lost, 1 added"])
    expect(same).to_contain_text("It lost 0 of 60 objects")
    expect(same.locator(".compared")).to_have_count(0)


def test_the_pixels_that_went_wrong_are_marked(show, paths):
    def segmenter(*classes):
        scorer = MaskScorer({name: [key] for key, name in enumerate(NAMES)})
        said = np.array([classes]).repeat(SIZE[1], 0).repeat(SIZE[0] // 3, 1)
        scorer.add(MARKUP, ClassMap(said), np.zeros_like(said))
        return scorer

    old, new = segmenter(0, 0, 1), segmenter(0, 1, 1)
    draw = functools.partial(pictures.masks, paths)
    page = show(
        changes.of_masks(new, old, draw=draw),
        changes.of_masks(new, draw=draw),
        changes.of_masks(new, old, labelled=False, draw=draw),
    )
    panes = page.locator("[data-role=new]")
    expect(panes.locator("small")).to_contain_text(["66.7%", "66.7%", "33."])
    expect(page.locator("h4").first).to_have_text(MARKUP)

    def thirds():
        seen = Image.open(io.BytesIO(panes.first.locator(".frame").screenshot())).convert("RGB")
        return [seen.getpixel((seen.width * n // 6, seen.height // 2)) for n in (1, 3, 5)]

    grey, red, amber = thirds()
    assert np.ptp(grey) < 5 and red[0] > 200 > 100 > red[1] and amber[1] > 150 > amber[2]
    page.get_by_label("Show the predicted classes").first.check()
    first, second, third = thirds()
    assert first != second == third
