"""Finding probe images, and giving each an id of its own."""

import os
import re
from pathlib import Path

import pytest
from PIL import Image

import vitcheck
from vitcheck.data import image_list, probes
from vitcheck.spec.options import ImageEntry


@pytest.fixture
def collect(tmp_path):
    """Creates empty `files`, and gives the probes of `entries` by id."""

    def make(files, *entries):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        listed = [ImageEntry(**e) if isinstance(e, dict) else ImageEntry(path=e) for e in entries]
        return {probe.id: probe for probe in image_list.collect(listed, tmp_path)}

    return make


def test_a_folder_gives_its_images_at_any_depth_in_one_order(collect):
    images = ["p/b.JPEG", "p/a.webp", "p/Z.tiff", "p/more/c.png", "p/d.png/e.jpg"]
    litter = ["p/.DS_Store", "p/Thumbs.db", "p/._a.jpg", "p/.cache/f.png", "p/notes.txt"]
    assert list(collect(images + litter, "p")) == ["Z", "a", "b", "e", "c"]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("p/*.jpg", ["a", "b"]),
        ("p\\*.jpg", ["a", "b"]),
        ("p/*", ["a", "b", "c"]),
        ("p/**/*.jpg", ["a", "b", "d"]),
        ("*/q/?.jpg", ["d"]),
        ("p/[ac].*", ["a", "c"]),
        ("p [2024]", ["e[1]"]),
        ("p [2024]/*.jpg", ["e[1]"]),
        ("p [2024]/e[1].jpg", ["e[1]"]),
    ],
)
def test_a_glob_takes_either_case_and_spares_brackets_in_real_names(collect, pattern, found):
    files = ["p/a.jpg", "p/b.JPG", "p/c.png", "p/x.txt", "p/q/d.jpg", "p [2024]/e[1].jpg"]
    assert list(collect(files, pattern)) == found


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such names")
def test_a_found_file_is_not_read_as_a_typed_path(collect):
    found = collect(["p/a\\b.jpg", "p/~/c.jpg"], "p")
    assert [probe.path.is_file() for probe in found.values()] == [True, True]


def test_images_with_one_stem_keep_what_tells_them_apart(collect):
    files = ["p/cats/1.jpg", "p/dogs/1.jpg", "p/dogs/2.jpg", "q/a.jpg", "q/A.png", "cat.jpg"]
    found = collect(files, "p", "q", "cat.jpg", "sample:cat")
    assert [*found] == ["cats/1.jpg", "dogs/1.jpg", "2", "A.png", "a.jpg", "cat.jpg", "sample:cat"]


def test_a_given_id_is_kept_and_the_other_image_yields(collect):
    found = collect(["a.jpg", "b.jpg"], "a.jpg", {"path": "b.jpg", "id": "a"})
    assert {name: probe.path.name for name, probe in found.items()} == {
        "a.jpg": "a.jpg",
        "a": "b.jpg",
    }


def test_an_accent_gives_one_id_however_the_disk_spells_it(collect):
    assert list(collect(["p/cafe\u0301.jpg"], "p")) == ["caf\u00e9"]


@pytest.mark.parametrize("order", [1, -1])
def test_entries_for_one_file_add_up_in_any_order(collect, tmp_path, order):
    entries = [
        {"path": "dogs", "expect": "Samoyed"},
        {"path": "dogs/1.jpg", "id": "rex"},
        {"path": "dogs/1.jpg", "mask": "mask.png"},
        "dogs/*.jpg",
    ]
    found = collect(["dogs/1.jpg", "dogs/2.jpg", "mask.png"], *entries[::order])
    assert {name: (probe.expect, probe.mask) for name, probe in found.items()} == {
        "rex": (("Samoyed",), tmp_path / "mask.png"),
        "2": (("Samoyed",), None),
    }


def test_a_second_id_makes_a_second_probe_of_one_file(collect):
    entries = [{"path": "a.jpg", "id": name} for name in ("x", "y", "x")]
    assert list(collect(["a.jpg"], *entries)) == ["x", "y"]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("photos/dgo.jpg", "Did you mean 'dog.jpg'"),
        ("fotos/dog.jpg", "Did you mean 'photos'"),
        ("photos/*.png", "matches no image"),
        ("phone", ".jpeg"),
        ("x" * 300, "no such file"),
        ({"path": "photos", "id": "x"}, "this names 2"),
        ({"path": "photos/dog.jpg", "mask": "m.png"}, "no such mask"),
        ({"path": "photos/dog.jpg", "id": "first"}, "the id 'first' is taken"),
    ],
)
def test_a_faulty_entry_is_named_by_its_place(collect, entry, words):
    files = ["photos/dog.jpg", "photos/cat.jpg", "phone/a.heic"]
    with pytest.raises(image_list.EntryError, match=re.escape(words)) as caught:
        collect(files, {"path": "sample:cat", "id": "first"}, entry)
    assert caught.value.index == 1


@pytest.mark.parametrize("entries", [["."], ["a", "b"]])
def test_too_many_images_are_refused(collect, monkeypatch, entries):
    monkeypatch.setattr(probes, "MAX_IMAGES", 3)
    with pytest.raises(image_list.EntryError, match="passes the limit"):
        collect(["a/1.jpg", "a/2.jpg", "b/3.jpg", "b/4.jpg"], *entries)


def test_recorded_maps_never_become_probe_images(project):
    project.photos(2)
    suite = project.write(images="..")
    vitcheck.record(suite)
    report = vitcheck.run(suite)
    assert report.ok
    assert {result.image for result in report.results} == {"000", "001"}


def test_an_unreadable_image_is_named_and_the_rest_of_a_mixed_folder_runs(project):
    folder = project.photos(4)
    for path, suffix in zip(sorted(folder.iterdir()), (".JPEG", ".webp", ".tif"), strict=False):
        Image.open(path).save(path.with_suffix(suffix))
        path.unlink()
    for name in (".DS_Store", "Thumbs.db"):
        (folder / name).write_bytes(b"\0\1")
    suite = project.write(images="../photos")
    assert vitcheck.record(suite).counts["pass"] == 12
    Path("photos/003.png").write_bytes(Path("photos/003.png").read_bytes()[:500])
    report = vitcheck.run(suite)
    errors = [result for result in report.results if not result.ok]
    assert (report.exit_code, report.counts["pass"], len(errors)) == (2, 9, 3)
    assert all(str(folder / "003.png") in result.message for result in errors)
