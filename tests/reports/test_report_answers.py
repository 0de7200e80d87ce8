"""The questions that a reader brings to a scorecard or a history, asked of real reports."""

import contextlib
import io
import re
import shutil

import numpy as np
import pytest
import textures
import torch
from PIL import Image
from playwright.sync_api import expect
from rich.console import Console
from test_report_html import visit  # noqa: F401

import vitcheck
from vitcheck.cli import invoke
from vitcheck.reports import history, terminal, trends
from vitcheck.results import HistoryEntry, Score
from vitcheck.scoring.metric import of_score

CHECKPOINTS = {"1-early.pt": (0.05, 4), "2-good.pt": (0.02, 2), "3-diverged.pt": (3, 0)}
"""The noise in each, and how many textures it cannot see."""
EARLY, GOOD, DIVERGED = CHECKPOINTS
FLOOR = 0.6

CUT_FIGURES = """() => {
    const cut = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const text = texts.currentNode;
        if (!text.parentElement.checkVisibility() || text.parentElement.closest("select")) continue;
        for (const figure of text.data.matchAll(/(?<![\\w./-])\\d[\\d.]{0,5}%?(?![\\w./-])/g)) {
            const range = new Range();
            range.setStart(text, figure.index);
            range.setEnd(text, figure.index + figure[0].length);
            const { left, right } = range.getBoundingClientRect();
            let whole = range.getClientRects().length <= 1 && right <= innerWidth;
            for (let box = text.parentElement; box; box = box.parentElement) {
                const edges = box.getBoundingClientRect();
                if (getComputedStyle(box).overflowX !== "visible")
                    whole &&= left >= edges.left - 1 && right <= edges.right + 1;
            }
            if (!whole) cut.push(`${figure[0]} in ${text.parentElement.outerHTML.slice(0, 80)}`);
        }
    }
    return cut;
}"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("textures")
    textures.lay_out(root)
    for step, (name, damage) in enumerate(CHECKPOINTS.items(), 1):
        state = {"state_dict": textures.weights(*damage), "global_step": 100 * step}
        torch.save(state, root / name)
    return root


@pytest.fixture(scope="module")
def graded(root):
    """Three checkpoints, of which the last fails."""
    with contextlib.chdir(root):
        return vitcheck.grade(
            f"{textures.SOURCE}=*.pt",
            images="val",
            teacher=textures.SOURCE,
            size=textures.SIZE,
            baselines=[f"{textures.SOURCE}={EARLY}"],
            pictures=True,
        )


@pytest.fixture(scope="module")
def nights(root):
    """The page and the history of three runs. The second goes back to an earlier step."""
    suite = textures.suite(root, knn={"folder": "val", "min_accuracy": FLOOR})
    with contextlib.chdir(root):
        for name in (GOOD, EARLY, DIVERGED):
            flags = ["--checkpoint", f"student={name}", "--history", "h.jsonl", "--html", "h.html"]
            with pytest.raises(SystemExit):
                invoke(["run", str(suite), *flags])
    return root / "h.html", history.read(root / "h.jsonl")


@pytest.fixture
def page_of(visit):  # noqa: F811
    return visit


@pytest.fixture
def history_page(browser, nights):
    page = browser.new_page()
    page.goto(nights[0].as_uri())
    yield page
    page.close()


def printed(report, **options):
    console = Console(file=io.StringIO(), width=200, markup=False)
    terminal.print_report(report, console, **options)
    return console.file.getvalue()


def card(report, model):
    return next(each for each in report.scorecard if each.model == model)


def teacher_failure(root, **floors):
    check = {"model": "teacher", "report_only": True, **floors}
    suite = textures.suite(root, teacher=check)
    return vitcheck.run(suite, checkpoints={"student": root / DIVERGED}, pictures=True)


def test_a_history_says_how_far_a_score_fell_and_why_each_run_failed(history_page, nights):
    page, entries = history_page, nights[1]
    scores = [entry.scores["knn_accuracy"].value for entry in entries]
    before, now = (round(score, 3) for score in scores[1:])
    expect(page.locator(".last-change")).to_contain_text(
        f"k-NN accuracy fell by {before - now:.3f}, from {before:.3f} to {now:.3f}"
    )
    rows = page.locator(".runs .run").all()
    assert len(rows) == 3
    for row, entry, score in zip(reversed(rows), entries, scores, strict=True):
        for part in (entry.verdict, entry.time[:10], entry.checkpoint, f"{score:.3f}"):
            expect(row).to_contain_text(part)
    failed = [entry.problem for entry in reversed(entries) if not entry.passed]
    assert 0 < len(failed) < 3
    expect(page.locator(".runs .why")).to_have_text(failed)


def test_a_historys_chart_draws_the_floor_and_its_axis_never_runs_backwards(history_page, nights):
    chart = history_page.locator("#history figure", has_text="k-NN accuracy")
    assert [entry.step for entry in nights[1]] == [200, 100, 300]
    expect(chart.locator(".axis")).to_have_text(["run 1", "run 3"])
    expect(chart.locator("text.floor")).to_have_text(f"needs {FLOOR:.3f}")
    floor = chart.locator("path.floor").first.bounding_box()["y"]
    above = [dot.bounding_box()["y"] + 3 < floor for dot in chart.locator("circle").all()]
    assert above == [entry.scores["knn_accuracy"].value > FLOOR for entry in nights[1]]


def test_a_history_states_its_largest_fall_and_colours_each_score_by_itself(history_page, nights):
    scores = [round(entry.scores["knn_accuracy"].value, 3) for entry in nights[1]]
    run = 2 + int(np.argmin(np.diff(scores)))
    expect(history_page.locator(".largest-fall")).to_contain_text(
        re.compile(rf"run {run} .* fell by {scores[run - 2] - scores[run - 1]:.3f}")
    )
    held = HistoryEntry(
        model="m",
        verdict="fail",
        time="",
        scores={key: Score(value=0.5) for key in ("head_map", "head_f1", "head_recall")},
        limits={"head_map": 0.6, "head_f1": 0.4},
    )
    (drawn,) = trends.histories([held])
    assert [trend.points[0].status for trend in drawn.trends] == ["fail", "pass", "skip"]


def test_every_point_of_the_chart_is_named_and_every_model_has_class_scores(page_of, graded):
    page = page_of(graded)
    names = page.locator("#speed .name")
    expect(names).to_have_count(page.locator("#speed circle").count())
    assert set(CHECKPOINTS) <= set(names.all_text_contents())
    tops = sorted(name.bounding_box()["y"] for name in names.all())
    assert np.diff(tops).min() >= 0.9 * names.first.bounding_box()["height"]
    assert set(CHECKPOINTS) <= set(page.locator("#classes tbody th").all_inner_texts())
    expect(page.locator("#classes tr", has_text=DIVERGED).locator(".fail").first).to_be_visible()


def test_a_student_with_the_teachers_features_differs_nowhere(page_of, root):
    source = textures.SOURCE
    report = vitcheck.grade(source, teacher=source, images=root / "val", size=32, pictures=True)
    (result,) = (each for each in report.results if each.check == "teacher")
    assert (result.metrics["cka"], result.metrics["ssim"]) == pytest.approx((1, 1), abs=1e-4)
    expect(page_of(report).locator("#departures")).to_have_count(0)


def test_where_labels_cannot_decide_the_page_gives_the_two_scores_that_are_too_close(
    page_of, root, tmp_path
):
    for index, photo in enumerate(sorted(root.glob("val/*/*"))):  # labels that mean nothing
        folder = tmp_path / "val" / "abc"[index % 3]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder)
    source = textures.SOURCE
    report = vitcheck.grade(source, teacher=source, images=tmp_path / "val", size=textures.SIZE)
    assert report.ok and not of_score(report.graded[0].main_score).labelled
    caveat = page_of(report).locator("header .caveat")
    teacher, untrained = (card(report, m).scores["knn_accuracy"] for m in ("teacher", "untrained"))
    expect(caveat).to_contain_text(f"the teacher's k-NN accuracy ({teacher.value:.2f})")
    expect(caveat).to_contain_text(f"({max(untrained.value, teacher.chance):.2f}) on 72 images")


def test_a_failed_scorecards_header_names_the_one_that_failed_and_the_one_to_ship(page_of, graded):
    assert [each.verdict for each in graded.graded] == ["pass", "pass", "fail"]
    page = page_of(graded)
    expect(page.locator("h1")).to_have_text("Failed")
    expect(page.locator("#outcome")).to_have_text(
        re.compile(f"^{DIVERGED} .*; the one to ship is {GOOD}$")
    )
    (result,) = (r for r in graded.results if r.model == DIVERGED and r.main_score)
    why = page.locator("header #problems p", has_text=result.finding)
    expect(why).to_contain_text(DIVERGED)
    expect(why).to_be_in_viewport()


def test_the_classes_that_the_best_model_loses_stand_beside_the_verdict(page_of, graded):
    page = page_of(graded)
    expect(page.locator("#lost")).to_contain_text(GOOD)
    expect(page.locator("#lost")).to_be_in_viewport(ratio=1)
    assert page.locator("#lost").bounding_box()["y"] <= page.locator("h1").bounding_box()["y"]
    unseen = textures.NAMES[: CHECKPOINTS[GOOD][1]]
    assert page.locator("#lost tbody th").first.inner_text() in unseen
    for role, words in {"baseline": "compare with", "untrained": "random weights"}.items():
        expect(page.locator(f"#scorecard dt:text-is('{role}') + dd")).to_contain_text(words)


def test_the_other_scores_and_their_meanings_show_on_request(page_of, graded):
    page = page_of(graded)
    cell = page.locator("#scorecard tr", has_text=GOOD).locator("[data-title='patch fidelity']")
    meaning = page.locator("#scorecard").get_by_text(of_score("patch_fidelity").meaning)
    expect(cell).to_be_hidden()
    page.locator("#every").press("Space")
    expect(cell).to_be_visible()
    expect(meaning).to_be_visible()
    expect(cell).to_contain_text(f"{card(graded, GOOD).scores['patch_fidelity'].value:.2f}")


def test_each_map_carries_its_score_and_verdict(page_of, graded):
    maps = page_of(graded).locator("#gallery [data-same-image]").first
    assert graded.main_score == "knn_accuracy"
    for model, word in {GOOD: "pass", DIVERGED: "fail", "teacher": "teacher"}.items():
        caption = maps.locator(f'figure[data-model="{model}"] figcaption')
        score = card(graded, model).scores["knn_accuracy"].value
        expect(caption).to_contain_text(word)
        expect(caption).to_contain_text(f"k-NN accuracy {score:.2f}")


def test_a_maps_cosine_is_called_centred_and_its_legend_marks_zero(page_of, graded):
    page = page_of(graded)
    frame = page.locator("#gallery [data-tile]").first
    frame.hover()
    expect(frame.locator("~ output")).to_contain_text(re.compile(r"centred cosine -?\d\.\d\d"))
    legend, zero = page.locator(".cosines .legend"), page.locator(".cosines :text-is('0')")
    colours = np.asarray(Image.open(io.BytesIO(legend.screenshot())).convert("RGB"))[5].sum(1)
    darkest = legend.bounding_box()["x"] + colours.argmin()
    box = zero.bounding_box()
    assert darkest == pytest.approx(box["x"] + box["width"] / 2, abs=4)


@pytest.mark.parametrize(
    ("score", "pictures"),
    [("image_fidelity", ".example img"), ("similarity_agreement", ".maps img[alt=input]")],
)
def test_a_teacher_failure_shows_the_photo_that_the_failing_score_finds_worst(
    page_of, root, score, pictures
):
    report = teacher_failure(root, **{f"min_{score}": 0.999, "min_content_cka": 0.01})
    (result,) = report.results
    worst = {
        name: min(values, key=values.get)
        for name, score in result.scores.items()
        if (values := score.per_image)
    }
    assert result.status == "fail" and worst[score] != worst["content_cka"]
    problem = page_of(report).locator("#problems")
    expect(problem).to_contain_text(re.compile(rf"worst image by {score.replace('_', '.')}"))
    expect(problem).to_contain_text(f" is {worst[score]}.")

    photo = problem.locator(pictures).first
    expect(photo).to_be_visible()

    def coarse(file):
        return np.asarray(Image.open(file).convert("RGB").resize((4, 4)), float)

    shown = coarse(io.BytesIO(photo.screenshot()))
    nearest = min(root.glob("val/*/*"), key=lambda file: np.abs(coarse(file) - shown).sum())
    assert nearest.stem == worst[score].rpartition("/")[2]


@pytest.mark.parametrize("score", ["cka", "ssim", "neighbour_overlap", "patch_fidelity"])
def test_every_floor_of_teacher_has_a_worst_image_of_its_own(root, score):
    (result,) = teacher_failure(root, **{f"min_{score}": 0.9999}).results
    (example,) = result.evidence.examples
    said = result.causes[-1].replace("_", " ")
    assert said == f"Its worst image by {score} is {example.image}.".replace("_", " ")


@pytest.mark.parametrize("width", [390, 1200])
def test_no_figure_is_cut(page_of, graded, history_page, width):
    for page in (page_of(graded), history_page):
        page.set_viewport_size({"width": width, "height": 700})
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        page.evaluate("document.querySelectorAll('#every').forEach(each => each.click())")
        expect(page.locator(".confusion").first).to_be_visible()
        assert page.evaluate(CUT_FIGURES) == []


def test_on_a_phone_golden_and_new_stand_side_by_side(project, page_of):
    vitcheck.record(project.write(checks={"pca": {}}))
    other = project.write({"args": {"seed": 1}}, checks={"pca": {}})
    page = page_of(vitcheck.run(other, pictures=True))
    for width in (390, 610, 710):
        page.set_viewport_size({"width": width, "height": 700})
        golden, new = (
            page.locator(f".result[open] img[alt={side}]").first.bounding_box()
            for side in ("golden", "new")
        )
        assert golden["y"] == new["y"] and golden["x"] + golden["width"] < new["x"]
    page.set_viewport_size({"width": 390, "height": 700})
    assert page.evaluate(CUT_FIGURES) == []


def test_the_terminal_gives_a_model_one_line_with_the_main_score_its_gain_and_the_cost(graded):
    table = printed(graded).split("\n\n")[0].splitlines()
    assert len(table) == 2 + len(graded.scorecard) and max(map(len, table)) <= 100
    assert table[1].split() == ["accuracy", "gain", "parameters", "image"]
    for line, each in zip(table[2:], graded.scorecard, strict=True):
        assert each.model[-20:] in line and f"{each.scores['knn_accuracy'].value:.2f}" in line
    gain = card(graded, GOOD).scores["knn_gain"].value
    assert f" {gain:.0%} " in next(line for line in table if line.startswith(GOOD))
    assert "fidelity" in printed(graded, verbose=True).split("\n\n")[0]


@pytest.mark.parametrize("verbose", [False, True])
def test_the_terminal_prints_a_definition_at_most_once(graded, verbose):
    text = " ".join(printed(graded, verbose=verbose).split())
    counts = {key: text.count(of_score(key).meaning) for key in card(graded, GOOD).scores}
    assert counts["knn_accuracy"] == counts["knn_gain"] == max(counts.values()) == 1
