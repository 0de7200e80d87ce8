"""Data sets as they lie on disk: each format, its splits, and what is said of its flaws."""

import json
import shutil
import unicodedata
from pathlib import Path

import labelled_data
import numpy as np
import pytest
from layouts import (
    BOXES,
    HEIGHT,
    NAMES,
    VAL_JSON,
    WIDTH,
    coco,
    coco_config,
    each_image,
    photo,
    pixels_of,
    read,
    replaced,
    roboflow_yolo,
    voc,
    write,
    yolo_config,
    yolo_moved_with_lists,
    yolo_without_config,
)
from PIL import Image

from vitcheck.data import datasets
from vitcheck.data.datasets import Request, files
from vitcheck.data.datasets.usable import usable
from vitcheck.errors import ImageError


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "lay_out",
    [
        yolo_config,
        pytest.param(lambda: Path(yolo_config(polygons=True)).parent, id="yolo_polygons"),
        yolo_moved_with_lists,
        yolo_without_config,
        roboflow_yolo,
        coco,
        coco_config,
        pytest.param(
            lambda: coco("set/{split}", "set/{split}/_annotations.coco.json", "valid"),
            id="roboflow_coco",
        ),
        voc,
        pytest.param(lambda: voc("set/{split}", "set/{split}"), id="roboflow_voc"),
    ],
)
def test_the_same_boxes_in_each_format_give_the_same_samples(lay_out):
    data = read(lay_out() or "set")
    found = {(each.split, each.path.stem): pixels_of(each) for each in data.samples}
    assert found == {(split, name): boxes for split, name, boxes in each_image()}
    assert "3 images to learn from, 2 of val to score; 2 classes (dent, rost" in data.summary
    assert not data.left_out


@pytest.mark.parametrize("form", ["yolo", "coco"])
def test_boxes_are_those_that_lightly_train_reads(form):
    from lightly_train._data import coco_object_detection_dataset as lightly_coco
    from lightly_train._data import yolo_object_detection_dataset as lightly_yolo

    file = Path(yolo_config() if form == "yolo" else coco_config())
    for path in Path("set").rglob("*.txt"):
        write(path, path.read_text().strip())
    arguments = lightly_yolo.YOLOObjectDetectionDataArgs
    arguments = arguments if form == "yolo" else lightly_coco.COCOObjectDetectionDataArgs
    theirs = arguments(**files.config(file))
    theirs.resolve_data_paths(file.parent.absolute())
    ours = {sample.path: sample for sample in read(file).samples}
    for split, listing in (("train", theirs.get_train_args()), ("val", theirs.get_val_args())):
        for row in listing.list_image_info():
            sample = ours.pop(Path(row["image_path"]))
            boxes = sample.target.boxes
            centred = [
                ((b.left + b.right) / 2, (b.top + b.bottom) / 2, b.right - b.left, b.bottom - b.top)
                for b in boxes
            ]
            assert sample.split == split and np.allclose(centred, json.loads(row["bboxes"]))
            assert [NAMES.index(box.label) for box in boxes] == json.loads(row["class_labels"])
    assert not ours


@pytest.mark.parametrize(
    ("lay_out", "change", "ignored"),
    [
        (coco, (VAL_JSON, '"iscrowd": 0', '"iscrowd": "1"'), "crowd"),
        (voc, ("set/Annotations/d.xml", "<difficult>0", "<difficult>1"), "difficult"),
    ],
)
def test_crowd_and_difficult_boxes_are_marked(lay_out, change, ignored):
    lay_out()
    replaced(*change)
    assert [each.target.boxes[0].ignored for each in read().samples[:2]] == [ignored, None]


def test_an_annotation_file_past_the_limit_is_refused_unread():
    with Path("huge.json").open("wb") as file:
        file.truncate(files.MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(ImageError, match="larger than 1,024 MiB"):
        read("huge.json")


# Masks

STRIPES = np.arange(WIDTH)[None].repeat(HEIGHT, 0) // 10


def masked(image, mask, values=(1, 2, 3, 255), valid="val"):
    for split, name, _ in each_image():
        place = {"split": valid if split == "val" else split, "name": name}
        photo(f"set/{image.format(**place)}")
        labelled_data.save(Path("set", mask.format(**place)), np.array(values)[STRIPES])


def voc_masks():
    masked("JPEGImages/{name}.jpg", "SegmentationClass/{name}.png")
    masked("JPEGImages/{name}.jpg", "SegmentationObject/{name}.png", (9, 9, 8, 8))
    photo("set/JPEGImages/only-boxes.jpg")
    for split, found in BOXES.items():
        write(f"set/ImageSets/Segmentation/{split}.txt", "\n".join(found))


def ade20k():
    names = ("images/{split}/ADE_{name}.jpg", "annotations/{split}/ADE_{name}.png")
    masked(*names, (1, 2, 3, 0), "validation")


def cityscapes():
    for kind, values in (("labelIds", (7, 8, 11, 4)), ("color", (9, 9, 9, 9))):
        image = "leftImg8bit/{split}/ulm/ulm_{name}_leftImg8bit.png"
        masked(image, f"gtFine/{{split}}/ulm/ulm_{{name}}_gtFine_{kind}.png", values)


def roboflow_masks():
    masked("{split}/{name}.rf.1.jpg", "{split}/{name}.rf.1_mask.png", valid="valid")
    for split in ("train", "valid"):
        write(f"set/{split}/_classes.csv", "Pixel Value, Class\n1, road\n2, sidewalk\n3, building")


def lightly_masks(masks="masks/{split}", file="masks/{split}/{name}.png"):
    masked("images/{split}/{name}.jpg", file, (1, 2, 4, 9))
    splits = {s: {"images": f"images/{s}", "masks": masks.replace("{split}", s)} for s in BOXES}
    classes = {1: "road", 2: "sidewalk", 3: {"name": "building", "labels": [3, 4]}, 9: "sky"}
    write("set/masks.yaml", str(splits | {"classes": classes, "ignore_classes": [9]}))


STREET = ["road", "sidewalk", "building"]


@pytest.mark.parametrize(
    ("lay_out", "names"),
    [
        (lambda: masked("{split}/images/{name}.jpg", "{split}/masks/{name}.png"), "123"),
        (lambda: masked("images/{split}/{name}.jpg", "masks/{split}/{name}_mask.png"), "123"),
        (lambda: masked("{split}/scans/{name}.png", "{split}/truth/{name}.png"), "123"),
        (voc_masks, "123"),
        (ade20k, "123"),
        (cityscapes, STREET),
        (roboflow_masks, STREET),
        (lightly_masks, STREET),
        (
            lambda: lightly_masks(
                "{image_path.parent}/{image_path.stem}-gt.png", "images/{split}/{name}-gt.png"
            ),
            STREET,
        ),
    ],
)
def test_the_same_masks_in_each_layout_give_the_same_samples_and_are_no_photos(lay_out, names):
    lay_out()
    data = read()
    assert data.masks.names == list(names) and not data.left_out
    assert [sample.split for sample in data.samples] == ["val"] * 2 + ["train"] * 3
    for sample in data.samples:
        assert np.array_equal(
            data.masks.labels(sample.target.mask), np.array([0, 1, 2, -1])[STRIPES]
        )
        assert np.asarray(Image.open(sample.path)).ndim == 3
    scored = datasets.scored_images(Request("set"), Path.cwd()).samples
    assert [each.path for each in scored] == [each.path for each in data.samples[:2]]


def test_a_voc_folder_gives_both_its_boxes_and_its_masks():
    voc()
    voc_masks()
    assert datasets.kinds(Request("set"), Path.cwd()) == ["boxes", "masks"]


@pytest.mark.parametrize("names", [("mask", "no_mask"), ("bus", "train"), ("images", "videos")])
def test_classes_may_have_the_names_of_other_layouts(names):
    photo(*(f"set/{name}/{index}.png" for name in names for index in range(3)))
    assert {each.target.classes[0] for each in read().samples} == set(names)


# Splits


@pytest.mark.parametrize(
    ("splits", "scored", "learnt"),
    [
        (["train", "valid", "test"], "valid", "train"),
        (["Training", "Testing"], "Testing", "Training"),
        (["val", "test"], "val", None),
        (["train"], "train", None),
    ],
)
def test_a_folder_of_splits_learns_on_train_and_scores_val_or_else_test(splits, scored, learnt):
    photo(*(f"set/{split}/{name}/1.png" for split in splits for name in "ab"))
    found = {each.split: each.path.parts[-3] for each in read().samples}
    assert found == {"val": scored} | ({"train": learnt} if learnt else {})


def test_a_config_that_scores_its_training_images_is_cross_validated():
    replaced(yolo_config(), "images/val", "images/train")
    assert [sample.split for sample in read().samples] == ["val"] * 3


# Tables

CLASSES = {"café 1": "crack", "2": "crack", "3": "éclat", "4": "éclat"}
CLEAN = "file,label,line\n" + "".join(f"img/{k}.png,{v},A\n" for k, v in CLASSES.items())


def table(content=CLEAN, **options):
    photo(*(f"set/img/{name}.png" for name in CLASSES))
    write("set/labels.csv", content)
    return read(**options)


def classes_of(data):
    return {sample.path.stem: ",".join(sample.target.classes) for sample in data.samples}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Inspection, week 3\nExported by,QA,\n\n" + CLEAN,
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("line\n", "line\n,(text),(letter)\n") + "Total,4,\n",
        CLEAN.replace("/", "\\"),
        CLEAN.replace("img/", "C:\\Users\\qa\\set\\img\\"),
        CLEAN.replace("img/", "").replace(".png", ""),
        CLEAN.replace(".png", ".PNG").replace("label", " Label "),
        CLEAN.replace("2.png,crack", "2.png,crack ").replace("4.png,é", "4.png,É"),
        unicodedata.normalize("NFD", CLEAN),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        "filename, crack, éclat\ncafé 1.png, 1, 0\n2.png, 1, 0\n3.png, 0, 1\n4.png, 0, 1\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_files_classes(content):
    data = table(content)
    assert classes_of(data) == CLASSES and not data.left_out


@pytest.mark.parametrize(
    "cell",
    ['"crack, éclat"', "crack;éclat", "éclat|crack", "crack éclat", "\"['crack', 'éclat']\""],
)
def test_a_cell_may_hold_several_labels(cell):
    data = table(CLEAN.replace("2.png,crack", f"2.png,{cell}"))
    assert classes_of(data) == CLASSES | {"2": "crack,éclat"}


def test_a_comma_that_parts_nothing_belongs_to_its_class():
    assert classes_of(table(CLEAN.replace("crack", '"crack, deep"')))["2"] == "crack, deep"


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (
            CLEAN.replace("label", "fault").replace("A", "B", 2),
            {},
            "could be the labels: fault, line",
        ),
        (CLEAN, {"label": "lable"}, "no column 'lable'. Did you mean 'label'"),
        (CLEAN, {"by": "wafer"}, "no column 'wafer'"),
        (CLEAN.encode("cp1252"), {}, "labels.csv:2: this is not UTF-8"),
        (CLEAN.partition("\n")[2], {}, "labels.csv:1: expected a header"),
        (CLEAN.replace("2.png,crack", "2.png,crack,éclat"), {}, "csv:3: .* more cells"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(content, options, words):
    with pytest.raises(ImageError, match=words):
        table(content, **options)


def test_a_tables_flawed_rows_are_left_out_and_named():
    photo("set/img/5.png", "set/img/6.png")
    data = table(CLEAN + "img/9.png,crack,A\nimg/5.png,,A\nimg/4.png,crack,A\n")
    assert classes_of(data).keys() == {"café 1", "2", "3"}
    assert {each.name: each.why for each in data.left_out} == {
        "img/9.png on line 6": "listed, but not found",
        "img/5.png": "no label",
        "img/4.png": "listed with two labels",
        "img/6.png": "not in the table",
    }


def test_a_table_may_give_splits_and_slices():
    content = CLEAN.replace("line", "line,split").replace("A\n", "A,train\n", 1)
    data = table(content.replace("A\n", "B,val\n"), by="Line")
    assert [(each.split, each.attributes[0][1]) for each in data.samples] == [
        *[("val", "B")] * 3,
        ("train", "A"),
    ]


def test_label_files_that_are_not_read_are_named():
    photo("set/1.png", "set/2.png")
    write("set/1.json", '{"shapes": []}')
    write("set/README.txt", "photos")
    assert [path.name for path in read().unread] == ["1.json"]


# Large sets


def test_a_sample_is_seeded_keeps_each_class_and_is_announced():
    photo("one.png")
    for name, size in {"common": 150, "usual": 47, "rare": 3}.items():
        Path("set", name).mkdir(parents=True)
        for index in range(size):
            shutil.copy("one.png", f"set/{name}/{index}.png")
    data = read(max_images=40)
    names = [sample.target.classes[0] for sample in data.samples]
    assert [names.count(name) for name in ("common", "usual", "rare")] == [29, 9, 2]
    assert "40 of 200 images" in data.summary and "stratified sample" in data.summary
    shutil.move("set", "moved")
    assert [each.id for each in read("moved", max_images=40).samples] == [
        s.id for s in data.samples
    ]


def test_a_few_unreadable_images_are_left_out_on_request_and_many_are_an_error():
    photo(*(f"set/{name}/{index}.jpg" for name in "ab" for index in range(10)))
    write("set/a/0.jpg", Path("set/a/0.jpg").read_bytes()[:-300])
    write("set/b/0.jpg", "")
    assert len(read().samples) == 20
    data = read(skip_unreadable=True)
    assert [each.name for each in data.left_out] == ["a/0.jpg", "b/0.jpg"] and len(
        data.samples
    ) == 18
    write("set/b/1.jpg", "")
    with pytest.raises(ImageError, match="Too many to leave out: 3 of 20"):
        read(skip_unreadable=True)


# A whole model's own predictions


def test_coco_gives_its_ids_and_areas_and_they_change_no_stored_digest():
    coco()
    before = [repr(each.target.boxes) for each in read().samples]
    replaced(VAL_JSON, '"iscrowd": 0', '"iscrowd": 0, "area": 12.5')
    data = read()
    assert data.class_names == {3: NAMES[0], 5: NAMES[1]}
    assert [(s.file_id, s.target.boxes[0].area) for s in data.samples[:2]] == [(0, 12.5), (1, None)]
    assert [repr(each.target.boxes) for each in data.samples] == before


@pytest.mark.parametrize(
    ("lay_out", "names"),
    [
        (yolo_config, dict(enumerate(NAMES))),
        (lightly_masks, {1: "road", 2: "sidewalk", 3: "building", 9: "sky"}),
    ],
)
def test_a_model_that_has_learnt_needs_no_training_split_and_finds_no_class_rare(lay_out, names):
    lay_out()
    with_train = datasets.read(Request("set"), Path.cwd(), learns=False)
    shutil.rmtree("set/images/train")
    data = datasets.read(Request("set"), Path.cwd(), learns=False)
    kept = usable(data.samples, data.kind, one_class=False, learns=False)
    assert [each.path.stem for each in kept.samples] == ["d", "e"] and not kept.rare
    assert data.samples == with_train.samples and data.class_names == names
