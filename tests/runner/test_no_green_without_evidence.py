"""Ordinary changes to images, goldens and flags never let a bad model pass or set the baseline."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tiny
from PIL import Image, PngImagePlugin
from safetensors.numpy import load
from safetensors.torch import save_file

import vitcheck
from vitcheck import RatchetCheck
from vitcheck.data import probes
from vitcheck.golden import GoldenStore
from vitcheck.reports import summary
from vitcheck.spec.registry import CHECKS

BAD = ("--checkpoint", "tiny=bad.safetensors")
FORMAT_1 = Path(__file__).parents[1] / "data" / "format1"


def only(report):
    (result,) = report.results
    return result


def save_again(source, target):
    """Other bytes, with the same pixels."""
    text = PngImagePlugin.PngInfo()
    text.add_text("name", target.name)
    Image.open(source).copy().save(target, pnginfo=text)


@pytest.fixture
def bad(project):
    """Weights that barely see the image."""
    state = tiny.build().state_dict()
    for name in ("embed.weight", "embed.bias"):
        state[name] = state[name] * 0.01
    save_file(state, "bad.safetensors")
    return {"tiny": "bad.safetensors"}


def taught(project, student=None, **keys):
    models = {
        "big": {"source": project.tiny, "reference": True},
        "tiny": {"source": project.tiny, **(student or {})},
    }
    keys = {"size": 32, "images": "../photos", "checks": {"quality": {"teacher": "big"}}} | keys
    return project.write(models=models, **keys)


@pytest.fixture
def photos(project, bad):
    """24 photos with a baseline, and 24 more in `spare`."""
    folder = project.photos(48)
    Path("spare").mkdir()
    for path in sorted(folder.iterdir())[24:]:
        shutil.move(path, "spare")
    assert vitcheck.record(taught(project)).ok
    return folder


def headlines(project, *arguments):
    """The exit status, and the headline of each format."""
    files = {"json": "r.json", "junit": "r.xml", "markdown": "r.md", "html": "r.html"}
    ran = project.cli(*arguments, *(w for k, name in files.items() for w in (f"--{k}", name)))
    text = {kind: Path(name).read_text("utf-8") for kind, name in files.items()}
    fields = json.loads(text["json"])["summary"]
    assert text["markdown"].startswith("## ⚠️")
    assert '<h1 class="pass"' not in text["html"]
    assert int(ElementTree.fromstring(text["junit"]).get("skipped")) > 0
    return ran.code, [
        ran.text,
        "; ".join([fields["verdict"], *fields["caveats"]]),
        ElementTree.fromstring(text["junit"]).findtext(".//system-out"),
        text["markdown"].split("###")[0],
        text["html"].split("<h1")[1].split("<nav")[0].replace("&#39;", "'"),
    ]


def says(found, *clauses):
    code, texts = found
    assert code == 0
    for text in texts:
        assert "passed with caveats" in text.lower()
        assert all(clause in text for clause in clauses), text


def test_every_headline_counts_the_models_checked_and_says_that_no_student_was(project):
    student = {"checkpoint": "absent.pt", "optional": True, "checks": {"teacher": {"model": "a"}}}
    models = {"a": {"source": project.tiny}, "b": {"source": project.tiny, **student}}
    vitcheck.record(project.write(models=models, checks=["features"]))
    found = headlines(project, "run", project.suite)
    says(found, "1 of 2 models was checked", "no student was checked")


def test_an_optional_model_with_no_baseline_says_that_quality_was_not_gated(project):
    project.photos(16)
    checks = {"teacher": {"model": "big"}, "quality": {}}
    suite = taught(project, {"optional": True}, checks=checks)
    says(headlines(project, "run", suite), "quality was not gated for tiny")
    assert vitcheck.record(suite).ok
    assert not any("not gated" in caveat for caveat in summary.caveats(vitcheck.run(suite)))


def test_the_headline_counts_the_deselected_and_names_a_word_that_matches_nothing(project):
    vitcheck.record(project.write())
    found = headlines(project, "run", project.suite, "-k", "pca or featurs")
    says(found, "4 deselected", "'featurs' in -k matches nothing")
    assert summary.verdict(vitcheck.run(project.suite, k="tiny")) == "Passed"


def test_a_new_starter_fails_without_a_baseline_and_says_how_to_record_one(project, bad):
    project.photos(16)
    project.cli("init", project.tiny, "--teacher", project.tiny, "--images", "photos")
    run = ("suites/student.yaml", "-k", "quality", "--checkpoint", "student=bad.safetensors")
    ran = project.cli("run", *run)
    assert ran.code == 1
    assert "no baseline has been recorded" in ran.text
    assert "vitcheck record suites/student.yaml" in ran.text


def add_one(folder):
    shutil.move("spare/024.png", folder / "000a.png")


def rename_all(folder):
    for path in list(folder.iterdir()):
        path.rename(path.with_name(f"x{path.stem[::-1]}.png"))


def save_all_again(folder):
    for path in list(folder.iterdir()):
        save_again(path, path)


@pytest.mark.parametrize(
    "edit", [add_one, rename_all, save_all_again, lambda folder: (folder / "003.png").unlink()]
)
def test_a_baseline_is_compared_on_the_images_in_common(project, photos, bad, edit):
    edit(photos)
    before = project.files()
    assert only(vitcheck.run(project.suite, checkpoints=bad)).status == "fail"
    assert only(vitcheck.record(project.suite, checkpoints=bad)).change == "refused"
    assert project.files() == before
    good = only(vitcheck.record(project.suite))
    assert good.status == "pass"
    assert good.metrics["content_cka_change"] == pytest.approx(0, abs=1e-4)
    assert only(vitcheck.record(project.suite)).change == "unchanged"


def test_among_many_new_images_only_scores_of_single_images_are_compared(project, photos, bad):
    shutil.copytree("spare", photos / "more")
    before = project.files()
    result = only(vitcheck.record(project.suite))
    assert "only on the 24 images in common with its baseline, without image_match" in result.caveat
    assert "image_match_change" not in result.metrics
    assert only(vitcheck.record(project.suite, checkpoints=bad)).status == "fail"
    assert project.files() == before
    assert summary.verdict(vitcheck.record(project.suite, force=True)) == "Recorded"


@pytest.mark.parametrize("keys", [{"images": "../spare"}, {"size": 48}])
def test_a_baseline_restarts_only_by_force_and_the_advice_says_so(project, photos, keys):
    suite, before = taught(project, **keys), project.files()
    for command in ("run", "record"):
        ran = project.cli(command, suite, *BAD)
        advised = [line for line in ran.out.splitlines() if line.startswith("  vitcheck record")]
        assert (ran.code, project.files()) == (1, before)
        assert [line.endswith("--force") for line in advised] == [True]
    assert vitcheck.record(suite, force=True).ok
    assert vitcheck.run(suite).ok


def test_a_baseline_of_the_first_release_learns_its_images_at_a_passing_record(project):
    shutil.copytree(FORMAT_1, "old")
    suite, extra = "old/ratchets.yaml", Path("old/tiles/coffee/8.png")
    Image.open(extra.with_stem("0")).rotate(90).save("extra.png")
    shutil.copy("extra.png", extra)
    assert {(r.status, r.change) for r in vitcheck.record(suite).results} == {("stale", "refused")}
    extra.unlink()
    assert vitcheck.run(suite).ok
    assert vitcheck.record(suite).ok
    shutil.copy("extra.png", extra)
    assert "on the 16 images in common" in only(vitcheck.run(suite, k="quality")).message


def test_an_aligned_pca_baseline_restarts_only_by_force(project, bad):
    folder = project.photos(2)
    suite = project.write(images="../photos", checks={"pca": {"basis": "aligned"}})
    vitcheck.record(suite)
    before = project.files()
    for path in folder.iterdir():
        Image.open(path).rotate(90).save(path)
    assert "--force" in project.cli("record", suite, *BAD).text
    assert project.files() == before


@pytest.mark.parametrize("copy", [shutil.copy, save_again])
def test_copies_count_once_towards_the_minimum_and_are_named(project, copy):
    for path in sorted(project.photos(8).iterdir()):
        copy(path, path.with_stem(f"{path.stem} (1)"))
    ran = project.cli("record", taught(project))
    assert ran.code == 2
    assert "8 images (copies count once) are too few" in ran.text
    assert "leaves out 8 images" in ran.text
    assert "000 (1)" in ran.text


def test_copies_move_no_score(project):
    for index, path in enumerate(sorted(project.photos(24).iterdir())):
        (path.parent / "abc"[index % 3]).mkdir(exist_ok=True)
        shutil.move(path, path.parent / "abc"[index % 3])
    checks = {"health": {}, "teacher": {"model": "big"}, "quality": {}}
    suite = taught(project, {"args": {"seed": 1}}, checks=checks | {"knn": {"folder": "../photos"}})
    before = vitcheck.run(suite).results
    for path in list(Path("photos").rglob("*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} (1)"))
    for old, new in zip(before, vitcheck.run(suite).results, strict=True):
        assert old.metrics
        assert {k: new.metrics[k] for k in old.metrics} == pytest.approx(old.metrics, abs=1e-3)


@pytest.fixture
def scripted(project, monkeypatch):
    """Runs a ratchet whose per-image scores the test gives."""
    scores, load_check = [], CHECKS.load

    class Scripted(RatchetCheck):
        class Settings(load_check("quality").Settings):
            min_hits: float | None = None

        def update(self, batch):
            self.scores["hits"] += [scores[int(probe.id)] for probe in batch.probes]

    monkeypatch.setattr(CHECKS, "load", lambda n: Scripted if n == "quality" else load_check(n))
    project.photos(72)

    def run(command, values, model=None, images="../photos", **options):
        scores[:] = values
        suite = project.write(model, size=16, images=images, checks={"quality": options})
        return command(suite)

    return run


def test_a_drop_fails_once_it_is_over_the_margin_and_clearly_no_chance(scripted):
    scripted(vitcheck.record, [1] * 72)
    # 7/72, and t(0.975, 71) = 1.994 times the standard error sqrt(7/72 * 65/72 / 71)
    failure = only(scripted(vitcheck.run, [0] * 7 + [1] * 65))
    assert (
        failure.finding == "it is worse than the baseline: hits 0.903, from 1.000 (-0.097 ±0.070)"
    )
    assert (failure.status, failure.metrics["drop"]) == ("fail", pytest.approx(7 / 72))
    report = scripted(vitcheck.run, [0] * 4 + [1] * 68)  # t is 2.04, under t(0.995, 71) = 2.647
    assert summary.verdict(report) == "Passed with caveats"
    error = (4 / 72 * 68 / 72 / 71) ** 0.5
    assert only(report).metrics["unseen_drop"] == pytest.approx(4 / 72 + 2.647 * error, abs=1e-4)
    assert only(scripted(vitcheck.run, [0.99] * 72)).status == "pass"


def test_a_floor_fails_where_there_is_no_baseline_yet(scripted):
    result = only(scripted(vitcheck.run, [0.5] * 72, {"optional": True}, min_hits=0.6))
    assert (result.status, result.reason) == ("fail", "limit")


def test_small_drops_do_not_add_up_as_the_images_are_replaced(scripted):
    for step in range(4):
        window = [f"../photos/{index:03}.png" for index in range(step, step + 24)]
        report = scripted(vitcheck.record, [0.9 - 0.008 * step] * 72, images=window)
        assert report.ok == (step < 3)


def test_a_gate_that_the_baseline_lacks_does_not_restart_the_others(project, photos, bad):
    goldens = GoldenStore(vitcheck.load_suite(project.suite), "tiny").load()
    entry = goldens.entry("quality", "")
    arrays = load(goldens.content(entry.files["scores"]))
    fewer = {name: np.array(a) for name, a in arrays.items() if not name.startswith("place_match")}
    files = entry.files | {"scores": goldens.add_file("quality", fewer)}
    goldens.stage("quality", "", entry.model_copy(update={"files": files}), goldens.origin(entry))
    goldens.commit()
    assert only(vitcheck.record(project.suite, checkpoints=bad)).status == "fail"
    assert only(vitcheck.run(project.suite)).status == "stale"
    assert only(vitcheck.record(project.suite)).change == "updated"


def test_a_run_that_dies_leaves_no_earlier_report(project):
    vitcheck.record(project.write())
    files = ("--json", "r.json", "--junit", "r.xml")
    assert project.cli("run", project.suite, *files).code == 0
    assert project.cli("run", project.suite, "--shard", "half", *files).code == 2
    assert not list(project.root.glob("r.*"))


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (lambda: ("--precision", "bf16"), "--precision"),
        (lambda: save_file(tiny.build().state_dict(), "bad.safetensors"), "checkpoint of tiny"),
        (lambda: Image.new("RGB", (9, 9)).save("photos/000.png"), "images of tiny"),
    ],
)
def test_shards_of_different_runs_do_not_merge(project, bad, second, words):
    project.photos(1)
    run = ("run", project.write(images="../photos"), *BAD, "--shard")
    project.cli(*run, "1/2", "--json", "1.json")
    project.cli(*run, "2/2", "--json", "2.json", *(second() or ()))
    ran = project.cli("merge", "1.json", "2.json")
    assert (ran.code, words in ran.text) == (2, True)


@pytest.mark.parametrize("images", ["../photos", "../photos/*/*.png", "../photos/**/*.png"])
def test_a_folder_that_cannot_be_read_is_an_error(project, monkeypatch, images):
    project.photos(1, "photos/open")
    locked, scandir = project.photos(1, "photos/locked"), os.scandir

    def refuse(path):  # no mode keeps out the superuser, who runs many containers
        if Path(path) == locked:
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse)
        ran = project.cli("run", project.write(images=images))
    assert ran.code == 2
    assert "cannot read the folder" in ran.text


def test_images_in_another_format_are_counted_and_their_goldens_fail_a_strict_run(project):
    folder = project.photos(6)
    vitcheck.record(project.write(images="../photos", checks=["features"]))
    (folder / "000.dng").touch()  # the raw file of a photo that is read
    for path in sorted(folder.glob("*.png"))[1:]:
        path.rename(path.with_suffix(".heic"))
    found = headlines(project, "run", project.suite)
    says(found, "5 image files were ignored", "5 goldens of tiny are no longer checked")
    assert "--prune" not in found[1][0]
    assert vitcheck.run(project.suite, strict=True).counts["fail"] == 5
    for index in (1, 2):
        project.cli("run", project.suite, "--strict", "--shard", f"{index}/2", "--json", index)
    assert "5 failed, 1 passed" in project.cli("merge", 1, 2).text


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_goldens_that_git_merged_from_two_branches_open_and_record_mends_them(project):
    def git(*words):
        who = ("-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false")
        subprocess.run(["git", *who, *words], check=True, capture_output=True)

    def record(model=None):
        assert vitcheck.record(project.write(model, images="../photos", checks=["features"])).ok
        git("add", ".")
        git("commit", "-m", "record")

    folder = project.photos(3)
    last = (folder / "002.png").read_bytes()
    (folder / "002.png").unlink()
    git("init", "-b", "main")
    record()
    git("switch", "-c", "image")
    (folder / "002.png").write_bytes(last)
    record()
    git("switch", "main")
    record({"args": {"seed": 1}})
    git("merge", "image", "-m", "merge")
    assert [r.status for r in vitcheck.run(project.suite).results] == ["pass", "pass", "stale"]
    assert vitcheck.record(project.suite, k="000").ok
    assert vitcheck.record(project.suite).ok
    assert summary.verdict(vitcheck.run(project.suite)) == "Passed"


@pytest.mark.skipif(os.name != "posix", reason="needs links")
@pytest.mark.parametrize("pattern", ["images", "images/**/*.png"])
def test_links_give_each_file_once_under_its_own_name(project, pattern):
    folder = project.photos(2, "images/2024")
    project.photos(1, "elsewhere")
    links = {"latest": ".", "up": "..", "0": "2024", "0.png": "2024/000.png", "x": "../elsewhere"}
    for name, target in links.items():
        (folder.parent / name).symlink_to(target)
    found = [path.relative_to(folder.parent) for path in probes.find(pattern, project.root)]
    assert list(map(str, found)) == ["2024/000.png", "2024/001.png", "x/000.png"]


def test_a_renamed_image_keeps_its_golden(project, bad):
    project.photos(1, "photos/cats")
    suite = project.write(images="../photos", checks=["features"])
    vitcheck.record(suite)
    Path("photos/dogs").mkdir()
    Image.open("photos/cats/000.png").rotate(90).save("photos/dogs/000.png")
    report = vitcheck.run(suite, strict=True)
    assert [r.status for r in report.results] == ["pass", "missing"]
    assert vitcheck.run(suite, checkpoints=bad).results[0].status == "fail"
    assert vitcheck.record(suite).ok
    manifest = json.loads(project.files()["tiny/manifest.json"])
    assert list(manifest["checks"]["features"]) == ["cats/000.png", "dogs/000.png"]


def test_images_that_swap_names_keep_their_goldens(project):
    folder = project.photos(2)
    vitcheck.record(project.write(images="../photos"))
    for old, new in (("000", "x"), ("001", "000"), ("x", "001")):
        (folder / f"{old}.png").rename(folder / f"{new}.png")
    assert vitcheck.run(project.suite, strict=True).ok
    assert vitcheck.record(project.suite).ok
    assert {r.change for r in vitcheck.record(project.suite).results} == {"unchanged"}
