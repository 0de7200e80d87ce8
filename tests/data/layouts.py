"""One small set of boxes, written below the working directory in several formats."""

import json
from pathlib import Path

import labelled_data
import numpy as np

from vitcheck.data import datasets
from vitcheck.data.datasets import Request

WIDTH, HEIGHT = 40, 20
NAMES = ["dent", "rost fläche"]
BOXES = {
    "train": {"a": [(0, 4, 2, 20, 10), (1, 0, 0, 40, 20)], "b": [(1, 10, 5, 30, 15)], "c": []},
    "val": {"d": [(0, 8, 4, 12, 18)], "e": [(1, 20, 10, 40, 20)]},
}
"""Each box's class, left, top, right and bottom, in pixels from 0."""


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def photo(*paths):
    for path in paths:
        noise = np.random.default_rng(list(str(path).encode())).integers(0, 255, (HEIGHT, WIDTH, 3))
        labelled_data.save(Path(path), noise)


def read(folder="set", kind=None, **options):
    return datasets.read(Request(str(folder), **options), Path.cwd(), kind)


def each_image():
    return ((split, name, boxes) for split in BOXES for name, boxes in BOXES[split].items())


def yolo(images="set/images/{split}", labels="set/labels/{split}", valid="val", polygons=False):
    for split, name, boxes in each_image():
        place = {"split": valid if split == "val" else split}
        photo(f"{images.format(**place)}/{name}.jpg")
        rows = []
        for number, *pixels in boxes:
            left, top, right, bottom = np.divide(pixels, [WIDTH, HEIGHT] * 2)
            box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
            polygon = left, top, right, top, (left + right) / 2, bottom
            rows.append(" ".join(map(str, (number, *(polygon if polygons else box)))))
        if rows:
            write(f"{labels.format(**place)}/{name}.txt", "\r\n".join(rows) + "\r\n\r\n")


def yolo_config(polygons=False):
    yolo(polygons=polygons)
    names = f"names:\n  0: {NAMES[0]}\n  1: {NAMES[1]}\n"
    write("set/boxes.yaml", f"\ufeffpath: .\ntrain: images/train\nval: images/val\n{names}")
    return "set/boxes.yaml"


def yolo_moved_with_lists():
    yolo()
    for split, images in BOXES.items():
        write(f"set/{split}.txt", "".join(f"./images/{split}/{name}.jpg\n" for name in images))
    write("set/data.yaml", f"path: /gone/set\ntrain: train.txt\nval: val.txt\nnames: {NAMES}")


def yolo_without_config():
    yolo()
    write("set/classes.txt", "\n".join(NAMES))


def roboflow_yolo():
    yolo("set/{split}/images", "set/{split}/labels", "valid")
    splits = "train: ../train/images\nval: ../valid/images\ntest: ../test/images"
    write("set/data.yaml", f"{splits}\nnc: 2\nnames: {NAMES}\nroboflow:\n  version: 1\n")


def coco(images="set/{split}2017", file="set/annotations/instances_{split}2017.json", valid="val"):
    for split, found in BOXES.items():
        place = {"split": valid if split == "val" else split}
        photo(*(f"{images.format(**place)}/{name}.jpg" for name in found))
        boxes = [(index, box) for index, name in enumerate(found) for box in found[name]]
        content = {
            "categories": [{"id": 3 + 2 * n, "name": name} for n, name in enumerate(NAMES)],
            "images": [
                {"id": index, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT}
                for index, name in enumerate(found)
            ],
            "annotations": [
                {"id": 70 + i, "image_id": index, "category_id": 3 + 2 * n, "iscrowd": 0}
                | {"bbox": [x, y, right - x, bottom - y], "segmentation": []}
                for i, (index, (n, x, y, right, bottom)) in enumerate(boxes)
            ],
        }
        write(file.format(**place), json.dumps(content, indent=1))


def coco_config():
    coco()
    entry = "{0}: {{annotations: annotations/instances_{0}2017.json, images: ../{0}2017}}\n"
    write("set/boxes.yaml", "format: coco\n" + "".join(map(entry.format, BOXES)))
    return "set/boxes.yaml"


def voc(images="set/JPEGImages", annotations="set/Annotations"):
    for split, name, boxes in each_image():
        photo(f"{images.format(split=split)}/{name}.jpg")
        objects = "".join(
            f"<object><name>{NAMES[n]}</name><difficult>0</difficult><bndbox><xmin>{x + 1}</xmin>"
            f"<ymin>{y + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for n, x, y, right, bottom in boxes
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        if boxes:
            file = f"{annotations.format(split=split)}/{name}.xml"
            write(file, f"<annotation>{size}{objects}</annotation>")
    for split, found in BOXES.items() if images == "set/JPEGImages" else ():
        write(f"set/ImageSets/Main/{split}.txt", "\n".join(found))


def pixels_of(sample):
    scale = [WIDTH, HEIGHT] * 2
    return [
        (NAMES.index(b.label), *np.multiply([b.left, b.top, b.right, b.bottom], scale).round(4))
        for b in sample.target.boxes
    ]


def replaced(path, old, new):
    write(path, Path(path).read_text("utf-8").replace(old, new, 1))


VAL_JSON = "set/annotations/instances_val2017.json"
