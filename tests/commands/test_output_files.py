"""No flag costs the user a file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import processes
import pytest
import typer
from PIL import Image, ImageDraw

import vitcheck
from vitcheck import reports
from vitcheck.cli import app
from vitcheck.data.images import sample_path
from vitcheck.errors import UsageError
from vitcheck.files import outputs
from vitcheck.pytest_plugin import options

RELEASED = Path(__file__).parents[1] / "released"
# None of these exists: a refusal must come before anything is read.
ARGUMENTS = {
    "grade": ["timm:absent"],
    "compare": ["timm:absent", "timm:absent"],
    "sweep": ["absent.yaml", "--checkpoints", "a=*.pt", "--watch"],
    "show": ["timm:absent", "--image", "absent.png"],
    "init": ["--images", "absent"],
}
ONLY_READ = {"--images", "--image", "--train", "--labels", "--checkpoint"}
USERS_FILES = {
    "student.pt": b"PK\x03\x04" + bytes(range(256)),
    "suite.yaml": b"models: {a: {source: 'timm:resnet18'}}\n",
    "labels.json": b'{"schema": 1, "summary": {"images": 3}}',
    "log.jsonl": b'{"time":"12:00","loss":0.3}\n',
    "pytest.xml": b'<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"/>',
    "notes.md": b"## Why vitcheck failed: notes\n",
    "index.html": b'<!DOCTYPE html>\n<html lang="en">\n<head>\n<title>vitcheck run</title>',
    "cat.png": sample_path("chelsea").read_bytes(),
}


def names_a_file(metavar):
    return any(word in (metavar or "") for word in ("FILE", "FOLDER", "DIR", "PATH"))


WRITING_FLAGS = [
    (name, flag.opts[0])
    for name, command in typer.main.get_command(app).commands.items()
    for flag in command.params
    if flag.opts[0].startswith("-") and flag.opts[0] not in ONLY_READ
    if "Path" in str(get_type_hints(command.callback).get(flag.name)) or names_a_file(flag.metavar)
]


@pytest.fixture
def files(project):
    for name, content in USERS_FILES.items():
        Path(name).write_bytes(content)
    yield USERS_FILES
    assert {name: Path(name).read_bytes() for name in USERS_FILES} == USERS_FILES


@pytest.fixture
def report():
    return reports.json.read(RELEASED / "806ab32/run.json")


def test_the_flags_that_write_are_found():
    known = "json junit markdown html png output history tensorboard keep-best save-suite"
    assert {flag for _, flag in WRITING_FLAGS} >= {f"--{name}" for name in known.split()}


@pytest.mark.parametrize(("command", "flag"), WRITING_FLAGS)
def test_every_flag_that_writes_refuses_a_users_file_before_any_work(project, files, command, flag):
    """A new flag that takes a path fails here, until it has a kind or is in `ONLY_READ`."""
    for name in ("index.html", "cat.png") if (command, flag) == ("show", "--output") else files:
        ran = project.cli(command, *ARGUMENTS.get(command, ["absent.yaml"]), flag, name)
        assert (ran.code, f"error: {flag}: " in ran.err, name in ran.err) == (2, True, True)


@pytest.mark.filterwarnings("ignore:A private pytest class")
def test_every_option_of_the_plugin_that_writes_refuses_a_users_file(pytester):
    options.declare(parser := pytest.Parser())
    declared = parser.getgroup("vitcheck").options
    flags = {each.names()[0] for each in declared if names_a_file(each.attrs().get("metavar"))}
    flags -= {"--vitcheck-checkpoint"}
    assert len(flags) >= 3
    pytester.makepyfile("def test_own(): open('ran', 'w').close()")
    Path("mine.pt").write_bytes(b"weights")
    for flag in flags:
        assert pytest.main([f"{flag}=mine.pt"]) == 2
        assert (Path("mine.pt").read_bytes(), Path("ran").exists()) == (b"weights", False)


@pytest.mark.parametrize("format", reports.FORMATS)
def test_a_report_replaces_only_one_of_its_own_format(files, report, format):
    reports.write(report, **{name: Path(name) for name in reports.FORMATS})
    Path(format).write_bytes(Path(format).read_bytes().replace(b"\n", b"\r\n"))
    reports.write(report, **{format: Path(format)})
    assert b"\r\n" not in Path(format).read_bytes()
    for name in (*files, *reports.FORMATS.keys() - {format}):
        with pytest.raises(UsageError, match="left as it is"):
            reports.write(report, **{format: Path(name)})


def test_what_releases_wrote_counts_as_earlier_output():
    for path in RELEASED.glob("*/*.json"):
        assert outputs.REPORTS["json"].recognises(path, ())
    assert outputs.HISTORY.recognises(RELEASED / "806ab32/history.jsonl", ())


def test_show_replaces_its_pictures_with_or_without_the_mark_but_no_other_figure(project):
    show = ("show", project.tiny, "--size", 32, "-o", "a.png", "--image")
    assert project.cli(*show, "sample:chelsea").code == 0
    assert project.cli(*show, "sample:coffee").code == 0
    Image.open("a.png").save("a.png")  # as releases up to 0.2.0 wrote it
    assert "Software" not in Image.open("a.png").info
    assert project.cli(*show, "sample:chelsea").code == 0
    assert "the image itself" in project.cli(*show, "a.png").err
    for colour in ("black", "grey", "white"):
        figure = Image.new("RGB", (400, 300), "white")
        ImageDraw.Draw(figure).text((36, 36), "Loss by epoch", colour, font_size=18)
        figure.save("a.png")
        assert project.cli(*show, "sample:chelsea").code == 2


def test_a_refusal_removes_no_earlier_report_either(project, files):
    shutil.copy(RELEASED / "806ab32/run.json", "r.json")
    assert project.cli("run", "a.yaml", "--json", "r.json", "--html", "suite.yaml").code == 2
    assert project.cli("merge", "r.json", "--json", "./r.json").code == 2
    assert Path("r.json").read_bytes() == (RELEASED / "806ab32/run.json").read_bytes()


@processes.posix_only
def test_links_are_followed(project, files):
    merge = ("merge", RELEASED / "806ab32/grade.json")
    Path("link").symlink_to("student.pt")
    assert "left as it is" in project.cli(*merge, "--html", "link").err
    Path("latest").symlink_to("page")
    assert "both name" in project.cli(*merge, "--html", "latest", "--json", "page").err
    for _ in range(2):
        assert not project.cli(*merge, "--html", "latest").err
    assert Path("latest").is_symlink() and "<html" in Path("page").read_text()


@processes.posix_only
def test_an_empty_file_a_pipe_and_a_redirected_stdout_are_written(project):
    Path("summary").touch()  # as GitHub makes $GITHUB_STEP_SUMMARY
    Path("log").write_text("earlier lines\n")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    command = [sys.executable, "-m", "vitcheck", "merge", RELEASED / "806ab32/grade.json"]
    flags = ["--markdown", "summary", "--junit", "pipe", "--json", "/dev/stdout"]
    with Path("log").open("a") as log:
        subprocess.run([*command, *flags], stdout=log, check=False)
    assert "vitcheck grade" in Path("summary").read_text()
    assert os.read(reader, 5) == b"<?xml"
    assert Path("log").read_text().startswith('earlier lines\n{\n "schema"')
    os.close(reader)


def test_recording_by_force_leaves_another_programs_files(project):
    folder = project.golden / "tiny"
    folder.mkdir(parents=True)
    (folder / "manifest.json").write_text('{"images": ["a.jpg"]}')
    assert project.cli("record", project.write(), "--force").code == 2
    assert project.files() == {"tiny/manifest.json": b'{"images": ["a.jpg"]}'}
    (folder / "manifest.json").rename(folder / "download.partial")
    assert vitcheck.record(project.suite).ok and (folder / "download.partial").exists()
