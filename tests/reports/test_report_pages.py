"""What a reader does with the pages, in headless Chromium: by mouse, keyboard and finger."""

import io
import re
import shlex

import numpy as np
import pytest
import report_samples as samples
import torch
from PIL import Image
from playwright.sync_api import expect
from test_report_html import visit  # noqa: F401

import vitcheck
from vitcheck import reports
from vitcheck.pictures import maps as pictures
from vitcheck.reports import glossary
from vitcheck.results import Evidence, PatchMap

PHOTOS = ["sample:chelsea", "sample:coffee", "sample:rocket", "sample:astronaut"]
RED, BLUE = (255, 0, 0), (0, 0, 255)


@pytest.fixture
def page_of(visit):  # noqa: F811
    return visit


@pytest.fixture
def phone(browser, tmp_path):
    page = browser.new_page(has_touch=True, is_mobile=True, viewport={"width": 390, "height": 700})

    def open_report(report):
        reports.write(report, html=tmp_path / "phone.html")
        page.goto((tmp_path / "phone.html").as_uri())
        return page

    yield open_report
    page.close()


def changed_run(project, **arguments):
    vitcheck.record(project.write(images=PHOTOS, checks={"features": {}}))
    suite = project.write({"args": arguments}, images=PHOTOS, checks={"features": {}})
    return vitcheck.run(suite, pictures=True)


def seen(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("RGB")).astype(int)


def swipe(page, frame, across, down):
    frame.evaluate("frame => frame.scrollIntoView({block: 'center'})")
    box, finger = frame.bounding_box(), page.context.new_cdp_session(page)
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    before = page.evaluate("scrollY")
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
        at = {"x": x + across * step, "y": y + down * step}
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [at]})
    finger.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    return before


def test_the_photo_that_changed_most_opens_though_all_share_a_larger_canary_error(page_of):
    results = [
        samples.failure(
            image=image,
            metrics={"error": error, "canary_error": 0.9},
            thresholds={"max_error": 0.001, "max_canary_error": 0.001},
        )
        for image, error in {"least": 0.0001, "most": 0.3, "some": 0.2}.items()
    ]
    page = page_of(samples.report(*results))
    expect(page.locator(".result summary b")).to_contain_text(["most", "some", "least"])
    expect(page.locator(".result[open]")).to_contain_text("student / most")


def test_each_photo_has_its_own_chart_and_every_metric_its_meaning(project, page_of):
    report = changed_run(project, fault="nudge")
    page = page_of(report)
    worst = max(report.results, key=lambda r: max(r.metrics["error"], r.metrics["cls_error"]))
    expect(page.locator(".result[open] summary")).to_contain_text(worst.image)
    for summary in page.locator(".result:not([open]) summary").element_handles():
        summary.click()
    expect(page.locator(".depth")).to_contain_text(["on this image"] * 4)
    bars = page.locator(".depth .begins").evaluate_all("all => all.map(bar => bar.title)")
    assert len(set(bars)) == 4 and all(bar.startswith("block 2: ") for bar in bars)

    last = page.locator(".result").last
    names = ["error", "patch_error", "cls_error", "canary_error"]
    expect(last.locator(".metrics dt")).to_contain_text([*names, "same pixels, fp32"])
    meanings = [glossary.meaning("features", name) for name in names]
    expect(last.locator(".metrics dd")).to_contain_text([*meanings, "identical to the golden's"])


def test_a_chart_that_is_not_the_photos_says_that_it_is_the_canarys(project, page_of):
    changed_run(project, fault="nudge")
    page = page_of(vitcheck.run(project.suite, precision="bf16"))
    expect(page.locator(".depth").first).to_contain_text("on the canary, a fixed synthetic input")


def flat(colour):
    return PatchMap(rows=2, columns=2, rgb=bytes(colour) * 4)


def red_to_blue():
    evidence = Evidence(golden=flat(RED), new=flat(BLUE))
    return samples.report(samples.failure(evidence=evidence))


def test_the_wipe_shows_the_map_that_it_is_pushed_to_and_its_line_can_be_dragged(page_of):
    page = page_of(red_to_blue())
    frame, slider = page.locator(".wipe .frame"), page.locator(".wipe input")

    def share_of_new():
        return (seen(frame)[40] == BLUE).all(-1).mean()

    expect(page.locator(".wipe figcaption span")).to_have_text("goldennew")
    slider.press("End")
    assert share_of_new() > 0.95
    slider.press("Home")
    assert share_of_new() < 0.05 and tuple(seen(frame)[40, 40]) == RED

    box = frame.bounding_box()
    page.mouse.move(box["x"] + 2, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 40, steps=3)
    expect(slider).to_have_value("75")
    page.mouse.up()
    page.mouse.move(box["x"] + 10, box["y"] + 40)
    assert share_of_new() == pytest.approx(0.75, abs=0.03)


def test_menus_counts_and_links_agree_with_the_filter_also_after_back(page_of):
    passing = [samples.result(check=c, image=i) for c in ("pca", "topk") for i in "abc"]
    failing = [samples.failure(check=c, image=i) for c in ("pca", "features") for i in "defghij"]
    page = page_of(samples.report(*passing, *failing))
    page.select_option("[name=check]", "pca")
    expect(page.locator("#passed [data-counts]")).to_have_text("3 results")
    expect(page.locator("#problems [data-counts]")).to_have_text("1 more result")
    page.select_option("[name=status]", "fail")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("[name=status]")).to_have_value("fail")
    expect(page.locator("#shown")).to_have_text("7 of 20 results")
    expect(page.locator(".result:visible")).to_have_count(7)
    expect(page.locator("nav a:visible")).to_have_text(["Problems"])
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("nav a:visible")).to_have_text(["Problems", "Passed"])


def test_the_record_command_is_copied_by_keyboard_and_turns_the_gate_green(project, page_of):
    report = changed_run(project, fault="nudge")
    assert report.exit_code == 1
    page = page_of(report)
    button = page.locator(".copyable", has_text="vitcheck record").get_by_role("button")
    page.locator(".copyable", has_text="vitcheck review").get_by_role("button").focus()
    page.keyboard.press("Tab")
    expect(button).to_be_focused()
    page.keyboard.press("Enter")
    expect(button).to_have_text("Copied")
    page.evaluate("document.body.appendChild(document.createElement('textarea')).focus()")
    page.keyboard.press("ControlOrMeta+v")
    program, *arguments = shlex.split(page.locator("textarea").input_value())
    assert (program, arguments[0], project.cli(*arguments).code) == ("vitcheck", "record", 0)
    assert vitcheck.run(project.suite).exit_code == 0


@pytest.mark.parametrize("place", ["#gallery [data-tile]", ".result [data-tile]", ".wipe .frame"])
def test_a_swipe_from_any_map_scrolls_the_page_and_leaves_the_map_alone(phone, place):
    page = phone(samples.mixed())
    before = swipe(page, page.locator(place).first, 0, 20)
    page.wait_for_function("before => scrollY < before - 50", arg=before)
    expect(page.locator("canvas")).to_have_count(0)
    expect(page.locator(".wipe input").first).to_have_value("50")


def test_a_finger_drags_the_wipe_sideways(phone):
    page = phone(red_to_blue())
    swipe(page, page.locator(".wipe .frame"), 15, 0)
    expect(page.locator(".wipe input")).to_have_value("100")


def test_a_tap_pins_a_patch_on_each_models_map_and_the_readout_covers_nothing(phone):
    page = phone(samples.mixed())
    figures = page.locator("#gallery [data-same-image]").first.locator("figure[data-model]")
    figures.first.locator(".frame").tap(position={"x": 2, "y": 2})
    expect(figures.locator("output")).to_contain_text(["patch (0, 0)"] * 2)
    for figure in figures.all():
        caption, readout = (figure.locator(tag).bounding_box() for tag in ("figcaption", "output"))
        assert readout["y"] >= caption["y"] + caption["height"] - 1
        assert figure.locator("output").evaluate("o => o.scrollWidth <= o.clientWidth")
    expect(figures.first.locator(".frame img").first).to_be_visible()


def test_names_stay_in_view_while_a_wide_table_scrolls(page_of):
    page = page_of(samples.report(*(samples.result(check=f"check_number_{n}") for n in range(20))))
    page.locator(".scroll").evaluate("box => box.scrollTo(9999, 0)")
    expect(page.locator(".checks tbody td").first).not_to_be_in_viewport()
    for cell in (page.locator(".checks tbody th"), page.locator(".checks tbody td").last):
        expect(cell).to_be_in_viewport(ratio=0.95)


def test_a_long_gallery_folds_and_has_few_tab_stops(page_of):
    panels = [samples.panel(f"m{m}", f"photo{i}", side=4, k=3) for i in range(80) for m in range(2)]
    page = page_of(samples.report(samples.result(), panels=panels))
    expect(page.locator("#gallery [data-tile]:visible")).to_have_count(12)
    page.locator("#gallery [data-tile]").first.focus()
    for _ in range(12 + 7):  # the maps of six images, and a stop for each fold
        page.keyboard.press("Tab")
    expect(page.locator("#passed > details > summary")).to_be_focused()
    page.get_by_text("2 more images: photo78 to photo79").click()
    expect(page.locator("#gallery [data-tile]:visible")).to_have_count(16)


def test_difference_maps_share_one_scale_which_the_legend_shows(page_of):
    def failure(image, largest):
        difference = pictures.heat(torch.tensor([0.01, largest]), (1, 2))
        return samples.failure(image=image, evidence=Evidence(difference=difference))

    page = page_of(samples.report(failure("mild", 0.1), failure("severe", 1.0)))
    page.locator(".result:not([open]) summary").click()
    expect(page.locator(".scale")).to_have_text([re.compile(r"0\.0001\s+1$")] * 2)
    legend = seen(page.locator(".scale .legend").first)[5]
    maps = page.locator("figure img[alt=difference]")
    expect(maps).to_have_count(2)
    # From 0.0001 to 1, 0.01 is half way along a log scale, and 0.1 three quarters.
    for difference, largest in zip(maps.all(), (0.75, 0.98), strict=True):
        colours = seen(difference)[20, [20, -20]]
        expected = legend[[int(share * len(legend)) for share in (0.5, largest)]]
        assert np.abs(colours - expected).max() <= 14
