"""The HTML page, driven in headless Chromium."""

import pytest
import report_samples as samples
from playwright.sync_api import expect

from vitcheck import reports
from vitcheck.reports import html
from vitcheck.reports.pages import render_template


@pytest.fixture
def visit(browser, tmp_path):
    """Open a report. Any console message, script error, dialog or request fails the test."""
    page = browser.new_page()
    path = tmp_path / "report.html"
    noise = []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, noise.append)
    page.on("request", lambda request: request.url == path.as_uri() or noise.append(request))

    def open_report(report):
        reports.write(report, html=path)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert noise == []


def unhidden(page):
    return page.locator(".result:not([hidden])")


def heat(frame, row, column):
    # Read from a copy: Chromium warns of repeated reads from one canvas.
    script = """(canvas, [x, y]) => {
        const copy = new OffscreenCanvas(1, 1).getContext("2d");
        copy.drawImage(canvas, -x, -y);
        return [...copy.getImageData(0, 0, 1, 1).data];
    }"""
    return frame.locator("canvas").evaluate(script, [column, row])[:3]


def test_summary_and_failures_come_first_with_their_evidence(visit):
    page = visit(samples.mixed())
    order = page.locator("main > section").evaluate_all("all => all.map(s => s.id)")
    assert order == ["summary", "problems", "skipped", "gallery", "passed", "environment"]
    expect(page.get_by_text(samples.CAUSES[0])).to_have_count(1)
    worst = page.locator(".result[data-model=student][open]")
    expect(worst).to_contain_text("student / rocket / features")
    expect(worst.locator("figcaption")).to_contain_text(["input", "golden", "new", "difference"])
    expect(worst.locator(".frame i")).to_have_count(2)
    expect(worst.locator(".depth .begins")).to_have_attribute("title", "block 6: 0.02")
    expect(page.locator(".bars tbody tr").last).to_have_text("lynx-0.600")
    expect(page.locator("#gallery figure[data-model=student]").first).to_contain_text("5.5M")
    assert page.evaluate("[...document.images].every(i => i.src.startsWith('data:image/'))")


def test_filters_narrow_the_results_and_the_gallery(visit):
    page = visit(samples.mixed())
    expect(unhidden(page)).to_have_count(21)
    page.select_option("[name=model]", "base")
    expect(page.locator(".result:visible")).to_have_count(4)
    expect(page.locator("#problems")).to_be_hidden()
    expect(page.locator("#gallery [data-model]:visible")).to_have_count(3)
    page.select_option("[name=check]", "health")
    expect(page.locator("#shown")).to_have_text("1 of 21 results")
    page.get_by_role("button", name="Clear").click()
    expect(unhidden(page)).to_have_count(21)
    page.select_option("[name=status]", "fail")
    expect(page.locator(".result:visible")).to_have_count(4)
    page.get_by_role("button", name="missing 3").click()
    expect(page.locator(".result:visible")).to_contain_text(["fresh"] * 3)


def test_a_result_opens_and_its_slider_wipes_by_keyboard(visit):
    page = visit(samples.mixed())
    result = page.locator(".result", has_text="student / cat")
    result.locator("summary").focus()
    page.keyboard.press("Enter")
    upper = result.locator(".wipe img").last
    expect(upper).to_have_css("clip-path", "inset(0px 50% 0px 0px)")
    page.keyboard.press("Tab")
    expect(result.locator(".readout")).to_contain_text("(8, 8)")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(upper).to_have_css("clip-path", "inset(0px 49% 0px 0px)")


def test_a_patch_shows_its_similarity_by_pointer_and_by_keyboard(visit):
    page = visit(samples.mixed())
    frame = page.locator("#gallery [data-tile]").first
    cell = frame.bounding_box()["width"] / 16
    frame.hover(position={"x": 2.5 * cell, "y": 3.5 * cell})
    expect(frame.locator("~ output")).to_contain_text("(3, 2)")
    # The sample's left and right halves point opposite ways: yellow is alike, blue opposed.
    assert heat(frame, 9, 5) == pytest.approx([255, 240, 120], abs=8)
    assert heat(frame, 9, 12) == pytest.approx([60, 140, 255], abs=8)
    page.mouse.move(0, 0)
    expect(frame.locator("canvas")).to_have_count(0)

    frame.focus()
    page.keyboard.press("ArrowUp")
    expect(frame.locator("~ output")).to_contain_text("(7, 8)")
    assert heat(frame, 9, 12) == pytest.approx([255, 240, 120], abs=8)
    page.keyboard.press("Escape")
    expect(frame.locator("canvas")).to_have_count(0)


def test_the_page_follows_dark_mode_and_fits_a_phone(visit):
    page = visit(samples.named("a_long_name_with_no_space_" * 3))
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_an_empty_run_says_so(visit):
    expect(visit(samples.report()).locator("h1")).to_have_text("Nothing ran")


def test_names_appear_as_typed_and_can_be_filtered(visit):
    name = " ".join(samples.AWKWARD)
    shown = f"{name} {samples.CONTROLS_SPELLED}"
    page = visit(samples.named(f"{name} {samples.CONTROLS}"))
    expect(page.locator("script")).to_have_count(1)
    expect(page.locator(".checks tbody th").first).to_have_text(shown)
    expect(page.locator(".bars tbody th").last).to_have_text(shown)
    expect(page.locator("#gallery figcaption b")).to_have_text([shown, shown])
    page.select_option("[name=model]", shown)
    expect(unhidden(page).locator("summary b")).to_have_text([f"{shown} / {shown} / features"])


def test_six_models_and_fifty_images_stay_under_15_mb():
    """Every picture is different noise, so nothing is shared and little is compressed."""
    pairs = [(f"model-{m}", f"photo-{i}") for m in range(6) for i in range(50)]
    panels = [samples.panel(*pair, seed=seed) for seed, pair in enumerate(pairs)]
    assert min(min(len(p.jpeg), len(p.components)) for p in panels) >= 12_000
    results = [
        result
        for seed, pair in enumerate(pairs)
        for result in (
            samples.failure(*pair, check="pca", seed=6 * seed),
            samples.failure(*pair, check="features", seed=6 * seed + 3),
            samples.topk_failure(*pair),
        )
    ]
    assert len(html.render(samples.report(*results, panels=panels)).encode()) < 15_000_000


def test_the_base_template_needs_no_context():
    assert "<title>vitcheck</title>" in render_template("base.html")
