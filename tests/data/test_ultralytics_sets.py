"""Data sets that ultralytics takes give the images and labels that its own code gives."""

import json
import shutil
from pathlib import Path

import labelled_data
import numpy as np
import pytest
from layouts import HEIGHT, WIDTH, photo, read, replaced, write, yolo
from PIL import Image
from ultralytics.data import utils
from ultralytics.data.dataset import SemanticDataset, YOLODataset
from ultralytics.utils.ops import xywh2xyxy

from vitcheck.data import datasets
from vitcheck.data.datasets import Request

CONFIG = "train: images/train\nval: images/val\nnames: [dent, rust]\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(utils, "check_font", lambda name: None)  # it would download one
    monkeypatch.setattr(utils, "DATASETS_DIR", tmp_path / "store")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    write("Ultralytics/settings.json", json.dumps({"datasets_dir": str(tmp_path / "store")}))
    yolo()
    write("set/data.yaml", CONFIG)


def backgrounds():
    photo("set/images/empty/f.jpg")
    replaced("set/data.yaml", "images/val", "[images/val, images/empty]")


def in_datasets_dir():
    shutil.move("set", "store/parts")
    write("set/data.yaml", f"path: parts\n{CONFIG}")


def linked_split():
    for kind in ("images", "labels"):
        shutil.move(f"set/{kind}/val", f"disk/{kind}/week3")
    Path("set/images/val").symlink_to(Path("disk/images/week3").absolute())


def jpeg_2000():
    Image.open("set/images/val/d.jpg").save("set/images/val/d.jp2")
    Path("set/images/val/d.jpg").unlink()


def listed_from_the_working_directory():
    photo("more/images/f.jpg")
    write("more/labels/f.txt", "0 0.5 0.5 0.2 0.2")
    write("set/val.txt", "more/images/f.jpg\n./images/val/d.jpg\n")
    replaced("set/data.yaml", "images/val", "val.txt")


CHANGES = {
    "polygon_outside": lambda: write("set/labels/val/d.txt", "1 0.8 0.4 1.06 0.5 0.9 0.7 0.7 0.6"),
    "oriented_outside": lambda: write("set/labels/val/d.txt", "0 -0.1 0.2 0.3 -0.1 0.4 0.3 0 0.6"),
    "row_out_of_range": lambda: write("set/labels/val/d.txt", "0 .5 .5 .2 .2\n0 25 .5 .2 .2"),
    "negative_size": lambda: write("set/labels/val/d.txt", "0 .5 .5 -.005 .2"),
    "class_beyond_names": lambda: write("set/labels/val/d.txt", "2 .5 .5 .2 .2"),
    "no_train": lambda: shutil.rmtree("set/images/train"),
} | {
    change.__name__: change
    for change in (
        backgrounds,
        in_datasets_dir,
        linked_split,
        jpeg_2000,
        listed_from_the_working_directory,
    )
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_scored_boxes_are_those_of_ultralytics(change):
    CHANGES[change]()
    ours = read("set/data.yaml", skip_unreadable=True)
    config = utils.check_det_dataset("set/data.yaml", autodownload=False)
    theirs = YOLODataset(config["val"], data=config, augment=False).labels
    scored = {sample.path.resolve(): sample for sample in ours.samples if sample.split == "val"}
    assert scored.keys() == {Path(each["im_file"]).resolve() for each in theirs}
    for each in theirs:
        boxes = scored[Path(each["im_file"]).resolve()].target.boxes
        corners = np.reshape([(b.left, b.top, b.right, b.bottom) for b in boxes], (-1, 4))
        np.testing.assert_allclose(corners, xywh2xyxy(each["bboxes"]).clip(0, 1), atol=1e-6)
        assert [box.label for box in boxes] == [config["names"][n] for n in each["cls"].ravel()]
    assert [each.name for each in ours.left_out] == ["d.jpg"] * (len(theirs) == 1)


@pytest.mark.parametrize(
    ("folder", "keys", "values"),
    [
        ("masks", "", (0, 1, 1, 255)),
        ("truth", "masks_dir: truth\nlabel_mapping: {0: ignore_label, 7: 0, 8: 1}", (7, 8, 1, 0)),
    ],
)
def test_the_scored_masks_are_those_of_ultralytics(folder, keys, values):
    shutil.rmtree("set/labels")
    write("set/data.yaml", CONFIG + keys)
    mask = np.array(values)[np.arange(WIDTH)[None].repeat(HEIGHT, 0) // 10]
    for image in Path("set/images").rglob("*.jpg"):
        labelled_data.save(Path("set", folder, image.parent.name, f"{image.stem}.png"), mask)
    ours = datasets.read(Request("set"), Path.cwd(), learns=False)
    config = utils.check_det_dataset("set/data.yaml", autodownload=False)
    theirs = SemanticDataset(config["val"], data=config, augment=False)
    assert [str(sample.target.mask) for sample in ours.samples] == theirs.mask_files
    found = np.array([*ours.masks.names, None])[ours.masks.labels(ours.samples[0].target.mask)]
    assert (found == np.vectorize(config["names"].get, [object])(theirs.load_mask(0))).all()
    assert ours.class_names == config["names"]
