"""What `record` writes, leaves alone and removes."""

import json
import re
import tempfile
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

import vitcheck
from vitcheck.files.names import file_name
from vitcheck.golden import GoldenEntry, GoldenStore, RecordingConditions
from vitcheck.spec import Recipe, Suite

NUDGED = {"args": {"fault": "nudge"}}
quick = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def changes(report):
    return {result.change for result in report.results}


def stamps(project):
    return {path: path.stat().st_ino for path in project.golden.rglob("*")}


def test_recording_twice_gives_the_same_bytes_wherever_it_is_done(project):
    vitcheck.record(project.write())
    first = project.files()
    vitcheck.record(project.suite, force=True)
    assert project.files() == first
    project.golden = project.root / "elsewhere"
    vitcheck.record(
        project.write(golden="../elsewhere", images=["sample:coffee", "sample:chelsea"])
    )
    assert project.files() == first


def test_a_golden_that_still_passes_is_not_touched_without_force(project):
    vitcheck.record(project.write())
    before, written = project.files(), stamps(project)
    project.write({"args": {"eps": 1.01e-6}})
    assert changes(vitcheck.record(project.suite)) == {"unchanged"}
    assert (project.files(), stamps(project)) == (before, written)
    assert changes(vitcheck.record(project.suite, force=True)) == {"updated"}


def test_run_writes_nothing(project):
    assert vitcheck.run(project.write()).counts["missing"] == 6
    assert [path.name for path in project.root.iterdir()] == ["suites"]


def test_a_filtered_record_keeps_the_other_entries(project):
    vitcheck.record(project.write())
    other = project.write({"args": {"seed": 1}})
    assert changes(vitcheck.record(other, k="coffee", prune=True)) == {"updated"}
    assert vitcheck.run(project.suite, k="coffee").ok
    assert vitcheck.run(project.write(), k="chelsea").ok


def test_replaced_files_go_and_the_users_own_stay(project):
    vitcheck.record(project.write())
    (project.golden / "tiny" / "notes.png").write_bytes(b"mine")
    before = project.files()
    vitcheck.record(project.write(NUDGED), force=True)
    assert len(project.files()) == len(before)
    assert project.files().keys() & before.keys() == {"tiny/manifest.json", "tiny/notes.png"}


def test_unused_goldens_are_reported_and_only_prune_removes_them(project):
    vitcheck.record(project.write())
    before = project.files()
    project.write(images="sample:chelsea")
    for command in ("run", "record"):
        ran = project.cli(command, project.suite)
        assert (ran.code, project.files()) == (0, before)
        assert "3 unused goldens of tiny" in ran.text
    assert "Removed 3 unused goldens" in project.cli("record", project.suite, "--prune").text
    assert not [name for name in project.files() if "coffee" in name]
    report = vitcheck.run(project.suite)
    assert (report.ok, report.notes) == (True, ())


def test_prune_removes_the_folder_of_a_model_that_left_the_suite(project):
    vitcheck.record(project.write())
    vitcheck.record(project.write(models={"new": {"source": project.tiny}}), prune=True)
    assert [path.name for path in project.golden.iterdir()] == ["new"]


def test_prune_spares_a_skipped_model_and_another_suites(project):
    vitcheck.record(project.write())
    before = project.files()
    vitcheck.record(project.write({"optional": True, "checkpoint": "absent.pt"}), prune=True)
    other = {"other": {"source": project.tiny}}
    vitcheck.record(project.write(name="other", golden="../golden/tiny", models=other), prune=True)
    assert project.files().items() > before.items()


def test_images_with_one_stem_or_ids_in_another_case_never_share_a_golden(project):
    project.photos(2, "a")
    Path("a/001.png").rename("000.png")
    entries = ["../a", "../000.png"]
    entries += [{"path": "sample:cat", "id": "x"}, {"path": "sample:coffee", "id": "X"}]
    vitcheck.record(project.write(images=entries))
    assert vitcheck.run(project.suite).counts["pass"] == 12
    manifest = json.loads(project.files()["tiny/manifest.json"])
    assert len({entry["files"]["png"].lower() for entry in manifest["checks"]["pca"].values()}) == 4


def test_suites_whose_names_differ_in_case_are_not_run_together(project):
    upper = project.write(name="Nets").rename("suites/a.yaml")
    with pytest.raises(vitcheck.VitcheckError, match="give one a `name:`"):
        vitcheck.record([upper, project.write(name="nets")])


def safe_on_windows(name):
    device = name.partition(".")[0].upper() in ("CON", "PRN", "AUX", "NUL", "COM1", "LPT1")
    return re.fullmatch(r"[\w-]([\w.-]*[\w-])?", name, re.ASCII) and not device and len(name) < 128


def test_no_name_writes_outside_the_golden_folder_or_troubles_windows(project):
    names = ["../../up", "..\\up", str(project.root / "abs"), "..", "NUL", "a:b?. ", "字" * 100]
    project.write(
        name="../out",
        size=16,
        checks=["pca"],
        images=[{"path": "sample:cat", "id": name} for name in names],
        models={name: {"source": project.tiny} for name in names},
    )
    assert vitcheck.record(project.suite).ok
    assert vitcheck.run(project.suite).counts["pass"] == len(names) ** 2
    assert {path.name for path in project.root.iterdir()} == {"suites", "golden"}
    written = [path.relative_to(project.root) for path in Path.cwd().glob("golden/**/*.*")]
    assert len({path.parent for path in written}) == len(names)
    assert all(len(path.parts) == 4 and all(map(safe_on_windows, path.parts)) for path in written)


LETTERS = "aZ09_-. /\\:*\n\0é字"
AWKWARD = st.sampled_from(["con", "Aux.txt", ".", "a.", "a b", "a-b", "a" * 300])


@quick
@given(st.sets(st.text(LETTERS, min_size=1) | AWKWARD, max_size=5))
def test_file_names_are_safe_and_distinct(names):
    made = {file_name(name) for name in names}
    assert len(made) == len(names)
    assert all(safe_on_windows(name) and PureWindowsPath(name).name == name for name in made)


def test_a_golden_at_224_px_takes_under_64_kb_for_an_image(project):
    vitcheck.record(
        project.write({"args": {"width": 384, "patch": 14}}, size=224, images="sample:cat")
    )
    assert sum(map(len, project.files().values())) < 64_000


ORIGIN = RecordingConditions(
    source="hf:a/b",
    revision=None,
    weights_sha256="0" * 64,
    weight_parts={},
    preprocessing=Recipe(),
    libraries={},
    device="cpu",
    precision="fp32",
    outputs={"logits": [3]},
)
WORDS = st.text(LETTERS + '"', max_size=12)
DATA = st.dictionaries(WORDS, WORDS | st.floats(allow_nan=False, allow_infinity=False), max_size=3)
ARRAYS = st.dictionaries(
    st.text("abc", min_size=1),
    st_numpy.arrays(
        st.sampled_from(["f2", "f4", "i2", "u1"]), st_numpy.array_shapes(min_dims=0, max_side=4)
    ).map(np.transpose),
    max_size=2,
)
ENTRIES = st.dictionaries(st.tuples(WORDS, WORDS), st.tuples(DATA, ARRAYS), max_size=3)


@settings(quick, max_examples=30)
@given(WORDS.filter(bool), st.lists(ENTRIES, min_size=1, max_size=3))
def test_whatever_is_committed_comes_back(model, rounds):
    with tempfile.TemporaryDirectory() as folder:
        suite, expected = Suite("suite", None, Path(folder), {}), {}
        for entries in rounds:
            goldens = GoldenStore(suite, model)
            for (check, image), (data, arrays) in entries.items():
                files = {"arrays": goldens.add_file(file_name(image), arrays)}
                goldens.stage(
                    check, image, GoldenEntry(origin=ORIGIN.key, data=data, files=files), ORIGIN
                )
            goldens.commit()
            expected |= entries
        goldens = GoldenStore(suite, model).load()
        assert goldens.manifest.entries().keys() == expected.keys()
        for key, (data, arrays) in expected.items():
            entry = goldens.entry(*key)
            assert (entry.data, goldens.origin(entry)) == (data, ORIGIN)
            assert described(goldens.arrays(entry.files["arrays"])) == described(arrays)


def described(arrays):
    return {name: (each.dtype, each.shape, each.tobytes()) for name, each in arrays.items()}
