"""Goldens as git, editors and disks hand them back."""

import json

import pytest

import vitcheck

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
FORCE = "vitcheck record --force"


def conflicted(content):
    line = b' "suite": "tiny",\n'
    return content.replace(line, b"<<<<<<< HEAD\n%s=======\n%s>>>>>>> main\n" % (line, line))


def edited(change):
    def damage(content):
        manifest = json.loads(content)
        change(manifest, manifest["checks"]["topk"]["chelsea"])
        return json.dumps(manifest).encode()

    return damage


DAMAGE = {
    "empty": ("manifest.json", lambda _: b"", FORCE),
    "truncated": ("manifest.json", lambda content: content[:500], FORCE),
    "binary": ("manifest.json", lambda _: bytes(range(256)), FORCE),
    "a list": ("manifest.json", lambda _: b"[]", FORCE),
    "nested": ("manifest.json", lambda _: b"[" * 100_000, FORCE),
    "no format": ("manifest.json", edited(lambda m, _: m.pop("format")), FORCE),
    "infinite format": ("manifest.json", edited(lambda m, _: m.update(format=1e999)), FORCE),
    "outside file": (
        "manifest.json",
        edited(lambda _, entry: entry["files"].update(trace=f"../a.{'0' * 12}.png")),
        FORCE,
    ),
    "conflict": ("manifest.json", conflicted, "merge conflict"),
    "crlf conflict": ("manifest.json", lambda c: conflicted(c).replace(b"\n", b"\r\n"), "conflict"),
    "lfs manifest": ("manifest.json", lambda _: POINTER, "git lfs pull"),
    "lfs arrays": ("*.features.*", lambda _: POINTER, "git lfs pull"),
    "truncated arrays": ("*.pca.*.safetensors", lambda content: content[:-9], FORCE),
    "flipped bit": ("*.trace.*", lambda content: content[:-1] + bytes([content[-1] ^ 1]), FORCE),
    "lost canary": ("canary.*", lambda _: None, FORCE),
}


@pytest.fixture
def folder(project):
    vitcheck.record(project.write(images="sample:chelsea"))
    return project.golden / "tiny"


@pytest.mark.parametrize(("pattern", "damage", "cure"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_golden_is_named_with_its_cure_and_only_force_replaces_it(
    project, folder, pattern, damage, cure
):
    sound = project.files()
    [path] = folder.glob(pattern)
    content = damage(path.read_bytes())
    path.unlink() if content is None else path.write_bytes(content)
    damaged = project.files()
    for command in (vitcheck.run, vitcheck.record):
        report = command(project.suite)
        assert (report.exit_code, project.files()) == (2, damaged)
        for result in report.results:
            assert result.ok or (str(path) in result.message and cure in result.message)
    assert vitcheck.record(project.suite, force=True).ok
    assert project.files() == sound


def test_an_entry_that_lost_its_files_is_named_with_its_cure(project, folder):
    path = folder / "manifest.json"
    path.write_bytes(edited(lambda _, entry: entry.pop("files"))(path.read_bytes()))
    [error] = [result for result in vitcheck.run(project.suite).results if not result.ok]
    assert str(folder) in error.message
    assert FORCE in error.message
    assert vitcheck.record(project.suite, force=True).ok


def test_a_newer_format_asks_for_an_upgrade_and_survives_force_and_prune(project, folder):
    (folder / "manifest.json").write_text('{"format": 2, "entries": []}')
    before = project.files()
    for report in (
        vitcheck.run(project.suite),
        vitcheck.record(project.suite, force=True, prune=True),
    ):
        assert (report.exit_code, project.files()) == (2, before)
        assert f"{folder / 'manifest.json'} has format 2" in report.results[0].message
        assert "Upgrade vitcheck" in report.results[0].message


def test_optional_does_not_excuse_damage_and_other_models_still_run(project, folder):
    models = {"tiny": {"source": project.tiny, "optional": True}, "b": {"source": project.tiny}}
    vitcheck.record(project.write(images="sample:chelsea", models=models))
    (folder / "manifest.json").write_text("{")
    found = {(result.model, result.status) for result in vitcheck.run(project.suite).results}
    assert found == {("tiny", "error"), ("b", "pass")}


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"], ids=["plain", "bom"])
def test_a_manifest_with_crlf_passes_and_is_left_alone(project, folder, mark):
    path = folder / "manifest.json"
    path.write_bytes(mark + path.read_bytes().replace(b"\n", b"\r\n"))
    before = project.files()
    assert vitcheck.run(project.suite).ok
    assert vitcheck.record(project.suite).ok
    assert project.files() == before


def test_git_takes_every_other_file_for_binary_and_so_keeps_its_line_ends(folder):
    others = [path.read_bytes() for path in folder.iterdir() if path.suffix != ".json"]
    assert len(others) == 5
    assert all(b"\0" in content[:8000] for content in others)


def test_record_clears_the_other_sides_files_after_a_merge(project, folder):
    ours = project.files()
    (folder / f"chelsea.pca.{'0' * 12}.png").write_bytes(b"theirs")
    assert vitcheck.record(project.suite).ok
    assert project.files() == ours
