import io
import os
import subprocess
import sys
import time

import pytest
import report_samples as samples
from rich.console import Console

from vitcheck.reports import json, progress, terminal
from vitcheck.reports.progress import progress_bars
from vitcheck.results import Evidence, LayerDeviation, PatchMap

CHECKS = ("topk", "pca", "features", "health", "expect", "teacher", "quality", "knn")


def printed(report, *, verbose=False, **options):
    console = Console(file=io.StringIO(), **{"width": 80, "_environ": {}, **options})
    terminal.print_report(report, console, verbose=verbose)
    return console.file.getvalue()


def test_a_shared_cause_is_said_once_and_the_worst_result_is_drawn():
    failures = [samples.failure(image=f"photo{i}", error=i / 100) for i in range(1, 21)]
    text = printed(samples.report(*failures))
    assert text.count(samples.CAUSES[0]) == text.count("difference, log scale") == 1
    assert "FAIL  student / photo20 / features" in text
    assert "relative error 0.2, limit 0.001 (same pixels, fp32)" in text
    assert "and 14 more" in text
    assert "photo1 / features" in printed(samples.report(*failures), verbose=True)


def test_the_other_results_get_one_line_each_and_every_check_gets_a_turn():
    finding = "error 1.3, limit 0.001; patch_error 1.6, limit 0.01; cls_error 1.4, limit 0.001"
    failures = [samples.failure(image=f"photo{i}", error=1.3, finding=finding) for i in range(9)]
    text = printed(samples.report(*failures, samples.failure(check="pca", error=0.002)))
    assert "cat / pca" in text
    assert "      photo1 / features  error 1.3, max 0.001; ...\n" in text


def test_a_different_cause_is_not_hidden_in_another_group():
    other = samples.failure(image="dog", causes=("The input changed.",))
    text = printed(samples.report(samples.failure(), other))
    assert "The input changed." in text
    assert samples.CAUSES[0] in text


def test_errors_missing_goldens_and_skips_are_said_once():
    text = printed(samples.mixed())
    for message in ("model.pt is cut short.", "There is no golden yet.", "Set HF_TOKEN."):
        assert text.count(message) == 1
    assert "SKIP  giant, huge" in text


def test_notes_tolerance_and_headline_scores_are_shown():
    text = printed(samples.mixed())
    for part in (
        "Tolerance: same pixels, fp32",
        "Preprocessing was assumed.",
        "2 goldens are unused.",
        "effective rank 103",
        "5.5M parameters",
    ):
        assert part in text


def test_verbose_gives_the_metrics_of_passing_results():
    assert "error 1e-06 (max 0.001)" in printed(samples.mixed(), verbose=True)
    assert "1e-06" not in printed(samples.mixed())


@pytest.mark.parametrize("status", ["pass", "missing"])
@pytest.mark.parametrize("width", [50, 80])
def test_eight_checks_and_long_names_fit(status, width):
    models = ("base", "dinov3-vitt16-distilled-from-vitl-epoch-0100")
    results = [
        samples.result(model, check, f"photo{i}", status if i else "pass")
        for model in models
        for check in CHECKS
        for i in range(12)
    ]
    table = printed(samples.report(*results), width=width).split("MISSING")[0].split("Passed")[0]
    assert max(map(len, table.splitlines())) <= width
    assert {*models, *CHECKS} <= set(table.split())
    assert table.split().count(status) == 16


@pytest.mark.parametrize(("side", "blocks"), [(1, 2), (14, 12), (54, 40)])
def test_pictures_of_any_grid_and_depth_fit_80_columns(side, blocks):
    picture = samples.picture(side=side)
    evidence = Evidence(
        golden=picture,
        new=picture,
        difference=picture,
        depth=samples.depth(blocks - 1, blocks),
        begins=f"block {blocks - 1}",
    )
    report = samples.report(
        samples.failure(evidence=evidence), samples.topk_failure(label="long " * 30)
    )
    assert max(map(len, printed(report).splitlines())) <= 80


@pytest.mark.parametrize("block", [0, 6, 11])
def test_the_mark_stands_under_the_block_where_the_change_begins(block):
    evidence = Evidence(depth=samples.depth(block), begins=f"block {block}")
    *_, labels, mark = terminal.plain(samples.failure(evidence=evidence)).splitlines()
    assert labels[mark.index("^") :].split()[0] == str(block)


def test_a_stage_that_is_not_finite_is_marked():
    depth = (LayerDeviation(name="input", error=0), LayerDeviation(name="block 0", error=None))
    assert "???" in terminal.plain(samples.failure(evidence=Evidence(depth=depth)))


def test_one_bad_patch_survives_in_a_shrunken_difference_map():
    rgb = bytearray(128 * 128 * 3)
    rgb[3000:3003] = b"\xff\xff\xff"
    evidence = Evidence(difference=PatchMap(rows=128, columns=128, rgb=bytes(rgb)))
    drawn, legend = terminal.plain(samples.failure(evidence=evidence)).split("log scale")
    assert drawn.count("@") == 1
    assert legend == ": 0.0001 ..::--++@@ 1"


def test_top_k_bars_hold_the_classes_of_both_sides():
    rows = [line.split() for line in terminal.plain(samples.topk_failure()).splitlines()]
    numbers = {row[0]: [word for word in row[1:] if "#" not in word] for row in rows if row}
    assert numbers["tabby"] == ["0.600", "0.300"]
    assert numbers["lynx"] == ["-", "0.600"]


def test_maps_are_painted_in_colour_and_shaded_without():
    report = samples.report(samples.failure())
    options = {"force_terminal": True, "color_system": "truecolor"}
    assert "▀" in printed(report, **options)
    shaded = printed(report, **options, _environ={"NO_COLOR": "1"})
    assert "▒" in shaded
    assert "38;2;" not in shaded
    assert "\x1b" not in printed(report)


def test_record_says_what_changed():
    report = samples.report(
        samples.result(image="cat", change="new"),
        samples.result(image="dog", change="updated", finding="relative error 0.2"),
        samples.result(image="owl", change="unchanged"),
        command="record",
    )
    text = printed(report)
    assert "1 new, 1 updated, 1 unchanged" in text
    assert "UPDATED student / dog / features" in text


def test_an_empty_or_interrupted_run_says_so():
    assert "Nothing ran" in printed(samples.report())
    assert "Nothing ran" in printed(samples.report(samples.result(status="skip")))
    assert "Interrupted" in printed(samples.report(samples.result(), interrupted=True))


def test_a_command_is_never_wrapped():
    path = "a folder/" * 12 + "demo.yaml"
    report = samples.report(samples.failure(), invocations={"demo": (path,)})
    assert f"  vitcheck record '{path}' -k student" in printed(report).splitlines()


def test_the_last_line_is_the_verdict_and_its_one_reason_and_caveats_stand_above_it():
    assert printed(samples.mixed()).splitlines()[-1] == (
        "Error: broken could not be judged, and 3 more did not pass"
    )
    epochs = [f"runs/a-long-name-for-an-experiment: epoch {number}" for number in range(4)]
    doubted = [samples.result(epoch, caveat="it saw few images") for epoch in epochs]
    report = samples.report(samples.result(), *doubted, caveats=("one thing", "another"))
    *_, first, second, third, last = printed(report).splitlines()
    assert last == "Passed with caveats: 5 passed in 0.0 s"
    assert first == f"BUT   {epochs[0]} and 3 more: it saw few images"
    assert (second, third) == ("BUT   one thing", "BUT   another")


@pytest.mark.parametrize("name", samples.AWKWARD)
def test_names_appear_as_typed(name):
    text = printed(samples.named(name), verbose=True)
    for part in (f"Suite {name}", f"{name} / {name} / features", f"cause {name}", f"note {name}"):
        assert part in text
    assert f"\n      {name} " in text  # the label


def test_control_characters_are_spelled_out():
    text = printed(samples.named(samples.CONTROLS), verbose=True)
    assert samples.CONTROLS_SPELLED in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_narrow_encoding_gets_ascii_and_no_heavy_import(encoding, tmp_path):
    path = tmp_path / "report.json"
    path.write_text(json.render(samples.named("猫")), encoding="utf-8")
    script = (
        "import pathlib, sys\n"
        "from vitcheck.reports import json, junit, markdown, progress, terminal\n"
        "terminal.print_report(json.read(pathlib.Path(sys.argv[1])), terminal.make_console())\n"
        "assert not {'torch', 'jinja2'} & set(sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, path],
        env={**os.environ, "PYTHONIOENCODING": encoding},
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.isascii()
    assert b"\\u732b" in done.stdout
    assert b"\\u25" not in done.stdout  # no block character was attempted


def test_a_log_is_never_silent_for_long(monkeypatch):
    monkeypatch.setattr(progress, "SILENCE", 0.01)
    console = Console(file=io.StringIO())
    with progress_bars(console) as update:
        update("teacher", 0, 0)
        update("teacher", 3, 6)
        for _ in range(2000):
            if console.file.getvalue().count("teacher: 3/6") > 1:
                break
            time.sleep(0.01)
    assert console.file.getvalue().count("teacher: 3/6") > 1


@pytest.mark.parametrize("interactive", [True, False])
def test_progress_is_bars_on_a_terminal_and_else_a_line_a_model(interactive):
    console = Console(file=io.StringIO(), force_terminal=interactive, _environ={"TERM": "xterm"})
    with progress_bars(console) as update:
        for model in range(8):
            update(f"[bold]model{model}", 0, 0)
            update(f"[bold]model{model}", 3, 6)
    text = console.file.getvalue()
    assert "[bold]model7" in text
    assert "3/6" in text if interactive else (len(text.splitlines()), "\x1b" in text) == (8, False)
