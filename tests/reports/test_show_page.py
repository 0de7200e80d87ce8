"""The page of `show`, driven in headless Chromium."""

import io

import numpy as np
import pytest
import report_samples as samples
from PIL import Image
from playwright.sync_api import expect

from vitcheck.data import images
from vitcheck.reports.show import write
from vitcheck.results import ModelInfo
from vitcheck.results.show import ArchitectureSummary, ModelInspection, ShowReport


def inspection(name, region, width=None):
    return ModelInspection(
        model=ModelInfo(
            suite="show", name=name, source=name, parameters=None, size=64, width=width
        ),
        png=images.encode(images.canary(64, 3, width), "PNG"),
        recipe="",
        architecture=ArchitectureSummary(),
        panel=samples.panel(name, "photo").model_copy(update={"region": region}),
    )


@pytest.fixture
def visit(browser, tmp_path):
    """Two images, each by a model that sees all of it and one that sees its middle half."""
    inspections = inspection("whole", (1, 1)), inspection("middle", (0.5, 0.5), width=128)
    errors, pages = [], []

    def open_page(names="ab", **device):
        shown = [
            ShowReport(image=name, width=9, height=9, inspections=inspections) for name in names
        ]
        write(shown, tmp_path / "a.html")
        pages.append(page := browser.new_page(**device))
        page.on("pageerror", errors.append)
        page.goto((tmp_path / "a.html").as_uri())
        return page, page.locator("[data-tile]").all()

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


def patch(frame, row, column):
    box = frame.bounding_box()
    return {"x": (column + 0.5) * box["width"] / 16, "y": (row + 0.5) * box["height"] / 16}


def test_a_frame_has_the_shape_of_the_models_input(visit):
    boxes = [frame.bounding_box() for frame in visit()[1]]
    assert [box["width"] / box["height"] for box in boxes] == pytest.approx([1, 2, 1, 2], abs=0.01)


def test_a_click_pins_the_same_place_on_every_map_of_that_image(visit):
    page, (whole, middle, *others) = visit()
    middle.click(position=patch(middle, 2, 12))
    middle.hover(position=patch(middle, 9, 9))
    page.mouse.move(0, 0)
    expect(middle.locator("~ output")).to_contain_text("(2, 12)")
    expect(whole.locator("~ output")).to_contain_text("(5, 10)")
    expect(others[0].locator("canvas")).to_have_count(0)
    whole.click(position=patch(whole, 0, 0))
    expect(middle.locator("~ output")).to_have_text("outside its crop")
    page.keyboard.press("Escape")
    expect(page.locator("canvas")).to_have_count(0)


def test_images_after_the_sixth_are_folded(visit):
    page, frames = visit("abcdefgh")
    assert [frame.is_visible() for frame in frames] == [True] * 12 + [False] * 4
    page.locator("summary").last.click()
    expect(frames[-1]).to_be_visible()


def test_the_photo_shows_through_the_similarities(visit):
    _, (whole, *_) = visit()
    whole.click(position=patch(whole, 8, 2))
    seen = Image.open(io.BytesIO(whole.screenshot())).convert("L").resize((64, 64))
    photo = Image.fromarray(images.canary(64)).convert("L")
    left = [np.asarray(each)[12:52, 14:30].ravel() for each in (seen, photo)]  # all alike
    assert np.corrcoef(*left)[0, 1] > 0.8
    assert left[0].std() > left[1].std() / 4


def test_a_swipe_from_a_map_scrolls_and_only_a_tap_chooses_a_patch(visit):
    page, (whole, *_) = visit(
        has_touch=True, is_mobile=True, viewport={"width": 390, "height": 700}
    )
    box, finger = whole.bounding_box(), page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
        at = {"x": box["x"] + 100, "y": box["y"] + 250 - 20 * step}
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [at]})
    finger.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("() => scrollY > 50")
    expect(page.locator("canvas")).to_have_count(0)
    page.reload()
    whole.tap(position=patch(whole, 7, 7))
    expect(whole.locator("~ output")).to_contain_text("(7, 7)")
    page.locator("h2").first.tap()
    expect(page.locator("canvas")).to_have_count(0)
