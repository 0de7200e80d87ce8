"""Nothing is lost, pooled or misread without a word."""

import json
import shutil
from pathlib import Path

import labelled_data
import numpy as np
import pytest
from layouts import VAL_JSON, coco, photo, read, replaced, voc, write, yolo, yolo_config
from PIL import Image

from vitcheck.data.datasets import Box, Sample, Target
from vitcheck.data.datasets.usable import NoScoreError, usable
from vitcheck.data.duplicates import Fingerprint, near_copy_groups
from vitcheck.data.images import DecodedImage
from vitcheck.errors import ImageError


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def splits_of(data):
    return {
        split: "".join(sorted(s.path.stem for s in data.samples if s.split == split))
        for split in ("train", "val")
    }


def edit_coco(change):
    content = json.loads(Path(VAL_JSON).read_text())
    for annotation in content["annotations"]:
        annotation["bbox"] = change(annotation["bbox"], annotation["id"])
    write(VAL_JSON, json.dumps(content))


# Faulty labels


@pytest.mark.parametrize(
    ("lay_out", "change", "words"),
    [
        (yolo_config, ("set/labels/val/d.txt", "0 ", "5 "), "d.txt:1: the class 5 is not"),
        (yolo_config, ("set/labels/val/d.txt", "0.25", "25"), "d.txt:1: coordinates must be"),
        (yolo_config, ("set/labels/val/d.txt", "0.25", "0,25"), "d.txt:1: expected numbers"),
        (yolo_config, ("set/labels/val/d.txt", "0.25 ", ""), "d.txt:1: expected a class and 4"),
        (yolo_config, ("set/labels/val/d.txt", "0.25", "0.25 0.1 nan"), "d.txt:1: coordinates"),
        (coco, (VAL_JSON, '"category_id": 3', '"category_id": 4'), "annotation 70: the file lists"),
        (coco, (VAL_JSON, '"width": 40', '"width": "wide"'), "image 0: expected"),
        (voc, ("set/Annotations/d.xml", "<xmin>9", "<xmin>19"), "d.xml: object 1: expected"),
        (voc, ("set/Annotations/d.xml", "</size>", ""), "d.xml: not valid XML"),
    ],
)
def test_an_image_with_a_faulty_label_is_left_out_with_its_line_or_id(lay_out, change, words):
    lay_out()
    replaced(*change)
    data = read()
    assert splits_of(data) == {"train": "abc", "val": "e"} and words in " ".join(data.remarks)
    assert [(each.name, each.why) for each in data.left_out] == [("d.jpg", "faulty labels")]


@pytest.mark.parametrize(
    ("lay_out", "change", "words"),
    [
        (
            yolo_config,
            ("set/boxes.yaml", "dent\n  1:", "dent\n  2:"),
            "Too many to leave out: 2 of 3",
        ),
        (yolo_config, ("set/boxes.yaml", "images/val", "images/v"), "no such file or folder"),
        (yolo_config, ("set/boxes.yaml", "val:", " val: ["), r"boxes.yaml:3: not valid YAML"),
        (coco, (VAL_JSON, '"id": 1,', '"id": 0,'), "two images have the id 0"),
        (coco, (VAL_JSON, '"id": 5,', '"id": 3,'), "two categories have the id 3"),
        (coco, (VAL_JSON, '"id": 3,', '"id": 3'), r"val2017.json:5: not valid JSON"),
    ],
)
def test_a_fault_of_the_whole_set_is_refused(lay_out, change, words):
    lay_out()
    replaced(*change)
    with pytest.raises(ImageError, match=words):
        read()


@pytest.mark.parametrize("bbox", [[8, 4, 0, 14], [45, 4, 5, 5]])
def test_one_box_of_no_size_or_off_the_image_is_named_and_many_are_refused(bbox):
    coco()
    edit_coco(lambda old, number: bbox if number == 70 else old)
    data = read()
    assert data.samples[0].target.boxes == () and "1 of 2 boxes, in d.jpg" in data.remarks[0]
    edit_coco(lambda old, number: bbox)
    with pytest.raises(ImageError, match="2 of 2 boxes"):
        read()


def test_coco_boxes_as_corners_are_named_and_from_0_to_1_are_refused():
    coco()
    edit_coco(lambda bbox, _: [*bbox[:2], bbox[0] + bbox[2], bbox[1] + bbox[3] + 2])
    assert "2 of 2 boxes reach far past" in read().remarks[0]
    edit_coco(lambda bbox, _: (np.array(bbox) / 40).tolist())
    with pytest.raises(ImageError, match="from 0 to 1"):
        read()


def test_a_label_file_is_found_in_any_case_and_an_image_in_another_format_is_named():
    yolo_config()
    before = read().samples
    Path("set/labels/val/d.txt").rename("set/labels/val/D.TXT")
    write("set/images/val/f.heic", "")
    data = read()
    assert data.samples == before and [path.name for path in data.passed_over] == ["f.heic"]


# Splits


def image_sets(**lists):
    voc()
    shutil.rmtree("set/ImageSets")
    for name, members in lists.items():
        write(f"set/ImageSets/Main/{name}.txt", "\n".join(members))


def paddle_lists():
    image_sets()
    for name, members in {"trainval": "abc", "test": "de"}.items():
        write(
            f"set/{name}.txt", "".join(f"JPEGImages/{m}.jpg Annotations/{m}.xml\n" for m in members)
        )


def darknet_lists():
    yolo("set/obj", "set/obj")
    for name, members in {"train": "abc", "valid": "de"}.items():
        write(f"set/{name}.txt", "".join(f"data/obj/{each}.jpg\n" for each in members))


def each_in(pattern, train="train", val="val"):
    return [
        pattern.format(split=train if n < "d" else val, name=n, odd=ord(n) % 2) for n in "abcde"
    ]


def masks_in(images, masks):
    photo(*each_in(f"set/{images}/{{name}}.png"))
    for path in each_in(f"set/{masks}/{{name}}.png"):
        labelled_data.save(Path(path), np.arange(40)[None].repeat(20, 0) // 20)


def table_of_paths():
    photo(*(paths := each_in("set/{split}/{name}.jpg")))
    write("set/labels.csv", "file,label\n" + "".join(f"{p},{n % 2}\n" for n, p in enumerate(paths)))


def full_coco():
    coco("set/images/{split}2017")
    photo("set/images/test2017/f.jpg", *each_in("set/annotations/panoptic_{split}2017/{name}.png"))
    for name in ("person_keypoints_val2017", "panoptic_val2017", "stuff_val2017"):
        shutil.copy(VAL_JSON, f"set/annotations/{name}.json")


@pytest.mark.parametrize(
    "lay_out",
    [
        lambda: image_sets(trainval="abc", test="de"),
        lambda: image_sets(trainval="abcde", val="de"),
        lambda: image_sets(trainval="abc", train="a", test="de"),
        paddle_lists,
        darknet_lists,
        lambda: yolo("set/obj_{split}_data", "set/obj_{split}_data", "valid"),
        lambda: yolo("set/images/X_{split}", "set/labels/X_{split}"),
        lambda: photo(*each_in("set/X_{split}/{odd}/{name}.jpg")),
        lambda: photo(*each_in("set/{odd}/{split}/{name}.jpg")),
        lambda: masks_in("X_{split}", "y_{split}"),
        lambda: masks_in("{split}_images", "{split}_masks"),
        table_of_paths,
        full_coco,
    ],
)
def test_splits_are_neither_pooled_nor_lost(lay_out):
    lay_out()
    data = read()
    assert splits_of(data) == {"train": "abc", "val": "de"} and not data.left_out


def test_classes_may_have_a_splits_word_in_their_names():
    photo(*(f"set/{name}/1.jpg" for name in ("bullet_train", "test_tube", "bus")))
    assert len({each.target.classes for each in read().samples}) == 3


def test_images_in_no_list_or_in_another_folder_are_named():
    image_sets(train="ab", val="dez")
    photo("set/later/f.jpg")
    data = read()
    assert {each.name: each.why for each in data.left_out} == {
        "c.jpg": "in no split",
        "z": "listed, but not found",
    }
    assert "1 other image (later/f.jpg)" in data.remarks[-1]


def test_a_coco_folder_needs_no_training_images():
    coco()
    shutil.rmtree("set/train2017")
    assert splits_of(read()) == {"train": "", "val": "de"}


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("set/{split}/{name}.jpg", "set/meta/boxes.txt"),
        ("set/{odd}/{name}.jpg", "set/0/b.xml"),
        ("set/images/{name}.jpg", "set/labels/via.json"),
    ],
)
def test_labels_in_an_unknown_form_are_named(images, labels):
    photo(*each_in(images))
    write(labels, "a.jpg 1,2,3,4")
    assert read().unread == (Path(labels).absolute(),)


# Tables


def table_of(cells):
    photo(*(f"set/{index}.jpg" for index in range(len(cells))))
    write("set/labels.csv", "file,label\n" + "".join(f"{n}.jpg,{c}\n" for n, c in enumerate(cells)))
    return read()


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["a", '"b', "a", "b"], "csv:3: a quote is left open"),
        (["a", '"b', "a", 'b"', "a"], "csv:3: a quote is left open"),
        (["a", "b", '"a'], "csv:4: a quote is left open"),
        (["train", "val"] * 2, "look like splits"),
        ([f'"{{""x"": {n}, ""y"": 2}}"' for n in range(4)], "look like JSON"),
        ([f"{n} 20 30 40" for n in range(12)], "look like coordinates"),
        ([f"masks/m{n}.png" for n in range(4)], "look like the names of images"),
    ],
)
def test_a_table_that_was_not_understood_is_refused(cells, words):
    with pytest.raises(ImageError, match=words):
        table_of(cells)


def test_a_failed_formula_is_no_class_but_a_colour_or_a_grade_is():
    data = table_of(["#N/A", "#DIV/0!", "#FF0000", "0.33", "0.66"])
    assert [each.name for each in data.left_out] == ["0.jpg", "1.jpg"] and len(data.samples) == 3


def test_nearly_one_class_an_image_is_refused_unless_the_model_has_learnt_them():
    samples = table_of([*"aabb", *(f"part{n}" for n in range(20))]).samples
    with pytest.raises(NoScoreError, match="24 images have 22 classes"):
        usable(samples, "classes", one_class=True)
    assert len(usable(samples, "classes", one_class=True, learns=False).samples) == 24


# A fixed camera


def frames(places, trained):
    """One background, with a small part at each of these places. The first are for training."""
    scene = np.random.default_rng(0).integers(0, 255, (32, 32), np.uint8).repeat(4, 0).repeat(4, 1)
    samples, prints = [], {}
    for index, place in enumerate(places):
        pixels, (y, x) = scene.copy(), np.multiply(divmod(place, 8), 14) + 4
        pixels[y : y + 10, x : x + 10] = index
        target = Target(
            classes=("ab"[index % 2],),
            boxes=(Box("part", *np.divide([x, y, x + 10, y + 10], 128)),),
        )
        split = "train" if index < trained else "val"
        samples.append(Sample(f"{index:02}", Path(), target=target, split=split))
        prints[f"{index:02}"] = Fingerprint.of(DecodedImage((Image.fromarray(pixels),), ""))
    return samples, prints


@pytest.mark.parametrize("trained", [10, 0])
def test_frames_of_a_fixed_camera_count_apart_where_their_objects_differ(trained):
    samples, prints = frames([*range(20), 3], trained)
    assert len(set(near_copy_groups(tuple(prints.values())))) == 1
    found = usable(samples, "boxes", one_class=False, learns=bool(trained), fingerprints=prints)
    assert len(set(found.groups.values())) == 20
    assert found.samples == tuple(samples[:-1] if trained else samples)


@pytest.mark.parametrize("kind", ["boxes", "classes"])
def test_no_score_is_taken_on_the_few_images_that_training_has_not_seen(kind):
    samples, prints = frames([*range(10), *range(7), 20, 21, 22], 10)
    for sample in samples[-3:]:
        noise = np.random.default_rng(int(sample.id)).integers(0, 255, (64, 64), np.uint8)
        prints[sample.id] = Fingerprint(sample.id, noise.tobytes())
    with pytest.raises(NoScoreError, match="7 of the 10 images"):
        usable(samples, kind, one_class=kind == "classes", fingerprints=prints)


def test_frames_of_a_fixed_camera_count_apart_where_their_masks_differ():
    samples, prints = frames([*range(11), 3], 0)
    Path("set/masks").mkdir(parents=True)
    for sample in samples:
        (box,), mask = sample.target.boxes, np.zeros((128, 128))
        x, y = round(box.left * 128), round(box.top * 128)
        mask[y : y + 10, x : x + 10] = 1
        labelled_data.save(Path(f"set/masks/{sample.id}.png"), mask)
        labelled_data.save(Path(f"set/images/{sample.id}.png"), np.zeros((128, 128, 3)))
    prints = {f"{name}.png": each for name, each in prints.items()}
    found = usable(read().samples, "masks", one_class=False, learns=False, fingerprints=prints)
    assert (
        len(set(found.groups.values())) == 11 and found.groups["03.png"] == found.groups["11.png"]
    )
