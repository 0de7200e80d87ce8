"""`--shard` and `vitcheck merge`."""

import json
from pathlib import Path

import pytest

import vitcheck


def write(project, **changed):
    models = {name: {"source": project.tiny, **changed.get(name, {})} for name in "abc"}
    return project.write(size=32, images="sample:cat", checks=["pca", "features"], models=models)


@pytest.fixture
def run(project):
    """Runs a recorded suite of three models, and gives the name of its JSON file."""
    vitcheck.record(write(project))

    def to_file(name, *flags, command="run"):
        project.cli(command, project.suite, "--json", name, *flags)
        return name

    return to_file


def verdicts(name):
    results = json.loads(Path(name).read_text("utf-8"))["results"]
    return sorted((r["model"], r["check"], r["status"], r["metrics"]) for r in results)


def test_merged_shards_give_the_verdicts_and_status_of_the_whole_run(project, run):
    write(project, b={"args": {"fault": "skip"}})
    shards = [run(f"{index}.json", "--shard", f"{index}/2") for index in (2, 1)]
    assert [{model for model, *_ in verdicts(name)} for name in shards] == [{"b"}, {"a", "c"}]
    files = ("--json", "all.json", "--html", "all.html", "--junit", "all.xml")
    assert project.cli("merge", *shards, *files).code == 1
    assert verdicts("all.json") == verdicts(run("whole.json"))
    assert "data:image/jpeg" in Path("all.html").read_text("utf-8")
    assert Path("all.xml").read_text("utf-8").count("<testcase") == 6


def test_a_shard_with_no_model_passes_and_is_still_needed(project, run):
    shards = [run(f"{index}.json", "--shard", f"{index}/4") for index in (1, 2, 3, 4)]
    assert json.loads(Path("4.json").read_text("utf-8"))["summary"]["exit_code"] == 0
    assert project.cli("merge", *shards).code == 0
    ran = project.cli("merge", *shards[1:3])
    assert ran.code == 2
    assert "missing shard 1/4, 4/4" in ran.text


def test_shards_that_together_ran_nothing_do_not_pass(project, run):
    shards = [run(f"{index}.json", "--shard", f"{index}/2", "-k", "zzz") for index in (1, 2)]
    assert project.cli("merge", *shards).code == 2


@pytest.mark.parametrize(
    ("command", "flags", "words"),
    [
        ("run", ["--shard", "1/2"], "shard 1/2 is given twice"),
        ("run", ["--shard", "2/3"], "not shards of one run"),
        ("run", ["--shard", "2/2", "-k", "pca"], "not shards of one run"),
        ("run", [], "not shards of one run"),
        ("record", ["--shard", "2/2"], "not the reports of one command"),
    ],
)
def test_a_doubled_or_foreign_shard_is_refused(project, run, command, flags, words):
    first, second = run("1.json", "--shard", "1/2"), run("2.json", *flags, command=command)
    ran = project.cli("merge", first, second)
    assert ran.code == 2
    assert words in ran.text


def test_a_shard_that_checked_other_weights_is_refused(project, run):
    import tiny
    from safetensors.torch import save_file

    save_file(tiny.build().state_dict(), "b.safetensors")
    first = run("1.json", "--shard", "1/2", "--checkpoint", "b=b.safetensors")
    ran = project.cli("merge", first, run("2.json", "--shard", "2/2"))
    assert ran.code == 2
    assert "--checkpoint" in ran.text


def test_whole_runs_merge_unless_they_overlap(project, run):
    pca, features = run("1.json", "-k", "pca"), run("2.json", "-k", "features")
    assert project.cli("merge", pca, features).code == 0
    ran = project.cli("merge", pca, features, pca)
    assert ran.code == 2
    assert "a::pca::cat of tiny is in 2 of these reports" in ran.text


def test_sharded_recording_writes_what_a_whole_one_does(project):
    vitcheck.record(write(project))
    whole = project.files()
    project.golden.rename("earlier")
    for index in (1, 2):
        assert vitcheck.record(project.suite, shard=(index, 2), prune=True).ok
    assert project.files() == whole


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1/0", "half"])
def test_a_shard_that_does_not_exist_is_refused(project, shard):
    ran = project.cli("run", write(project), "--shard", shard)
    assert ran.code == 2
    assert "I/N" in ran.text
