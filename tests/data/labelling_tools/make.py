"""Writes exports.json: one set of boxes, as the labelling tools' own exporters write it.

They need other versions of OpenCV and Pillow than vitcheck's, so run this in an environment of its
own, after `pip install datumaro label-studio-sdk labelme`. Datumaro is CVAT's exporter.
"""

import contextlib
import json
import re
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
from PIL import Image

FILE = Path(__file__).with_name("exports.json")
WIDTH, HEIGHT = 40, 20
NAMES = ["dent", "rost fläche"]
PHOTOS = {
    "a": ("train", 1, [(0, 4, 2, 20, 10), (1, 0, 0, 40, 20)]),
    "b": ("train", 6, [(1, 10, 5, 30, 12)]),
    "c": ("train", 1, []),
    "d": ("val", 3, [(0, 8, 4, 12, 18)]),
    "e": ("val", 8, [(1, 20, 10, 40, 20)]),
}
"""Each one's split and EXIF turn, and its boxes in the upright photo's pixels, from 0."""


def save_photo(path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (HEIGHT, WIDTH) if orientation > 4 else (WIDTH, HEIGHT)).save(path, exif=exif)


def datumaro():
    import datumaro as dm

    items = [
        dm.DatasetItem(
            name,
            subset=split,
            media=dm.Image.from_numpy(np.zeros((HEIGHT, WIDTH, 3), np.uint8), ext=".jpg"),
            annotations=[
                dm.Bbox(x, y, r - x, b - y, label=n, attributes={"occluded": False})
                for n, x, y, r, b in boxes
            ],
        )
        for name, (split, _, boxes) in PHOTOS.items()
    ]
    for form in ("cvat", "yolo", "yolo_ultralytics", "coco_instances", "voc_detection"):
        dm.Dataset.from_iterable(items, categories=NAMES).export(
            f"datumaro {form}", form, save_media=True
        )


def label_studio():
    from label_studio_sdk.converter import Converter

    labels = "".join(f'<Label value="{name}"/>' for name in NAMES)
    config = (
        '<View><Image name="image" value="$image"/>'
        f'<RectangleLabels name="label" toName="image">{labels}</RectangleLabels></View>'
    )
    tasks = []
    for number, (name, (_, orientation, boxes)) in enumerate(PHOTOS.items(), 1):
        save_photo(f"upload/1/8f3a2c1{number}-{name}.jpg", orientation)
        result = [
            {"from_name": "label", "to_name": "image", "type": "rectanglelabels"}
            | {"original_width": WIDTH, "original_height": HEIGHT, "image_rotation": 0}
            | {
                "value": {"x": 100 * x / WIDTH, "y": 100 * y / HEIGHT, "rotation": 0}
                | {"width": 100 * (r - x) / WIDTH, "height": 100 * (b - y) / HEIGHT}
                | {"rectanglelabels": [NAMES[n]]}
            }
            for n, x, y, r, b in boxes
        ]
        data = {"image": f"/data/upload/1/8f3a2c1{number}-{name}.jpg"}
        tasks.append(
            {"id": number, "data": data, "annotations": [{"id": number, "result": result}]}
        )
    Path("tasks.json").write_text(json.dumps(tasks))
    for form in ("JSON", "JSON_MIN", "CSV", "COCO_WITH_IMAGES", "YOLO_WITH_IMAGES"):
        out = Path(f"label-studio {form}")
        Converter(config, ".", upload_dir="upload").convert(
            "tasks.json", str(out), form, is_dir=False
        )
        if "IMAGES" not in form:  # the user's own photos, under the names that they had
            for name in PHOTOS:
                save_photo(out / "images" / f"{name}.jpg", 1)


def labelme():
    from labelme import LabelFile

    for name, (split, _, boxes) in PHOTOS.items():
        save_photo(f"labelme/{split}/{name}.jpg", 1)
        shapes = [
            {"label": NAMES[n], "points": [[r, y], [x, b]], "shape_type": "rectangle"}
            | {"group_id": None, "flags": {}}
            for n, x, y, r, b in boxes
        ]
        if shapes:
            LabelFile().save(f"labelme/{split}/{name}.json", shapes, f"{name}.jpg", HEIGHT, WIDTH)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        datumaro(), label_studio(), labelme()
        exports = {
            folder.name: {
                path.relative_to(folder).as_posix(): (
                    None if path.suffix == ".jpg" else path.read_bytes().decode()
                )
                for path in sorted(folder.rglob("*.*"))
            }
            for folder in sorted(Path().iterdir())
            if re.match("datumaro|label", folder.name)
        }
    tools = {name: version(name) for name in ("datumaro", "label-studio-sdk", "labelme")}
    content = json.dumps({"tools": tools, "exports": exports}, indent=1, ensure_ascii=False)
    FILE.write_text(content + "\n", "utf-8")
