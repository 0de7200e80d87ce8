"""`vitcheck init`."""

import shlex
import shutil
from pathlib import Path

import labelled_data
import pytest

from vitcheck import load_suite


def test_with_no_arguments_it_writes_a_valid_suite_on_the_samples(project):
    ran = project.cli("init")
    assert ran.code == 0
    assert "vitcheck record suites/model.yaml" in ran.out
    model = load_suite("suites/model.yaml").models["model"]
    assert (model.source, len(model.checks[0].probes)) == ("hf:facebook/dinov2-small", 6)


def test_the_commands_that_it_suggests_work(project):
    shutil.copy(Path(__file__).parents[1] / "tiny.py", "my net.py")
    project.photos(2, "my photos [1]")
    ran = project.cli(
        "init", "python:my net.py:build", "--images", "my photos [1]", "-o", "a b/s.yml"
    )
    steps = [shlex.split(line)[1:] for line in ran.out.splitlines()[1:]]
    assert [step[0] for step in steps] == ["record", "run"]
    # The model is untrained, so its health is left out.
    assert project.cli(*steps[0], "--kind", "golden", "--force").code == 0
    assert project.cli(*steps[1], "--kind", "golden").code == 0


def test_with_a_teacher_it_writes_a_suite_for_a_student(project):
    ran = project.cli("init", "lightly:dinov3/vitt16", "--teacher", "hf:facebook/dinov2-base")
    assert "vitcheck run suites/student.yaml --checkpoint student=PATH" in ran.out
    teacher, student = load_suite("suites/student.yaml").models.values()
    assert (teacher.source, teacher.reference) == ("hf:facebook/dinov2-base", True)
    assert (student.source, student.optional) == ("lightly:dinov3/vitt16", False)
    assert {check.name: check.teacher for check in student.checks} == {
        "health": None,
        "teacher": "teacher",
    }


def test_a_students_suite_judges_the_checkpoint_that_it_is_given(project):
    import tiny
    from safetensors.torch import save_file

    project.cli("init", project.tiny, "--teacher", project.tiny)
    with Path("suites/student.yaml").open("a") as suite:
        suite.write("size: 64\n")
    save_file(tiny.build().state_dict(), "student.safetensors")
    run = ("run", "suites/student.yaml", "-k", "::teacher", "--checkpoint")
    assert project.cli(*run, "student=student.safetensors").code == 0
    assert project.cli(*run, "student=absent.safetensors").code == 2


def test_enough_photos_bring_the_quality_ratchet(project):
    project.photos(16)
    project.cli("init", "--teacher", "hf:a/b", "--images", "photos")
    quality = load_suite("suites/student.yaml").models["student"].checks[-1]
    assert (quality.name, len(quality.probes)) == ("quality", 16)


@pytest.mark.parametrize("teacher", [(), ("--teacher", "hf:a/b")])
@pytest.mark.parametrize(("names", "classes"), [("cat dog", True), ("train val", False)])
def test_class_folders_bring_knn(project, teacher, names, classes):
    for index, path in enumerate(sorted(project.photos(16, "my, set").iterdir())):
        folder = path.with_name(names.split()[index % 2])
        folder.mkdir(exist_ok=True)
        path.rename(folder / path.name)
    project.cli("init", *teacher, "--images", "my, set", "-o", "suites/s.yaml")
    checks = {check.name for check in [*load_suite("suites/s.yaml").models.values()][-1].checks}
    assert ("knn" in checks, "health" in checks) == (classes, True)


def test_masks_bring_segmentation_and_are_no_probe_images(project):
    labelled_data.scenes(Path("scenes"), 16)
    project.cli("init", "--images", "scenes")
    checks = load_suite("suites/model.yaml").models["model"].checks
    assert "segmentation" in {check.name for check in checks}
    assert {probe.path.parent.name for check in checks for probe in check.probes} == {"images"}


@pytest.mark.parametrize("output", ["s.yaml", "suites/s.yaml", "a/b/s.yaml"])
def test_paths_still_lead_to_the_same_files_from_the_suite(project, output):
    project.cli("init", "--teacher", "timm:vit=weights/epoch=3 #2.pt", "-o", output)
    teacher, student = load_suite(output).models.values()
    assert teacher.checkpoint == project.root / "weights" / "epoch=3 #2.pt"
    assert student.checkpoint == project.root / "out" / "student"


@pytest.mark.parametrize("teacher", [(), ("--teacher", "hf:a/b")])
def test_a_checkpoint_may_follow_the_source(project, teacher):
    ran = project.cli("init", "timm:vit=my run/best.pt", *teacher, "-o", "suites/s.yaml")
    model = [*load_suite("suites/s.yaml").models.values()][-1]
    assert (model.source, model.checkpoint) == ("timm:vit", project.root / "my run" / "best.pt")
    assert "--checkpoint" not in ran.out


@pytest.mark.parametrize("output", ["s.yaml", "suites/s.yaml", "../elsewhere/s.yaml"])
@pytest.mark.parametrize(
    "source",
    [
        "ultralytics:best.pt",
        "ultralytics:net.yaml",
        "ultralytics:later/best.pt",
        "hf:local",
        "hf:./later",
        "onnx:later.onnx",
    ],
)
def test_a_source_that_is_a_path_leads_to_the_same_file_from_the_suite(
    project, monkeypatch, source, output
):
    Path("work/local").mkdir(parents=True)
    monkeypatch.chdir("work")
    Path("best.pt").touch()
    Path("net.yaml").touch()
    assert project.cli("init", source, "--teacher", source, "-o", output).code == 0
    for model in load_suite(output).models.values():
        assert (model.base / model.target).resolve() == Path(source.partition(":")[2]).resolve()


@pytest.mark.parametrize("source", ["ultralytics:yolo11n.pt", "hf:a/b", "timm:resnet18"])
def test_a_published_name_stays_as_it_is(project, source):
    Path("resnet18").mkdir()
    project.cli("init", source)
    assert load_suite("suites/model.yaml").models["model"].source == source


def test_it_never_overwrites_a_file(project):
    before = project.write().read_bytes()
    ran = project.cli("init", "-o", project.suite)
    assert (ran.code, project.suite.read_bytes()) == (2, before)
    assert "exists already" in ran.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["dinov2"], "dinov2: source: write a prefix"),
        (["--teacher", "lighty:dinov3/vits16"], "Did you mean 'lightly'?"),
        (["--images", "photos"], "no such file or folder"),
    ],
)
def test_a_mistake_writes_nothing(project, arguments, words):
    ran = project.cli("init", *arguments)
    assert (ran.code, list(project.root.iterdir())) == (2, [])
    assert words in ran.err
