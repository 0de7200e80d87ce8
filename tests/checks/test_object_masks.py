"""`mask:` takes an object on black, and tells class masks from one."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

import vitcheck
from vitcheck.data import images

Y, X = np.indices((240, 240))
DISC = np.hypot(Y - 120, X - 120) < 70
BANDS = (Y + X // 9) // 20 % 12


def picture(levels):
    return Image.fromarray(np.asarray(levels, np.uint8)).convert("RGB")


def jpeg(image, quality):
    return Image.open(io.BytesIO(images.encode(np.asarray(image), "JPEG", quality=quality)))


WHITE, RED = picture(DISC * 255), picture(DISC[..., None] * [128, 0, 0])
OBJECTS = {
    "0 and 1": picture(DISC),
    "0 and 255": WHITE,
    "one colour": RED,
    "two colours": picture(DISC[..., None] * np.where(X[..., None] < 99, [128, 0, 0], [0, 128, 0])),
    "empty": picture(DISC * 0),
    "resized": WHITE.resize((333, 333), Image.Resampling.LANCZOS),
    **{f"JPEG {q}": jpeg(WHITE, q) for q in (10, 50, 75, 95)},
    "JPEG in colour": jpeg(RED, 75),
    "JPEG of a box": jpeg(picture(((Y > 50) & (X > 99)) * 255), 75),
    **{f"soft {r}": WHITE.filter(ImageFilter.GaussianBlur(r)) for r in (1, 5, 40)},
}
CLASSES = {
    "0 to 11": (BANDS, 12),
    "255 unlabelled": (np.where(BANDS == 11, 255, BANDS), 12),
    "0, 1 and 255": (np.where(Y < 9, 255, DISC), 3),
    "1 and 2": (DISC + 1, 2),
    "colours": (BANDS[..., None] * [20, 9, 0] + [0, 0, 99], 12),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_an_object_on_black_has_no_classes(name):
    assert images.class_count(OBJECTS[name]) == 0


@pytest.mark.parametrize("name", CLASSES)
def test_the_classes_of_a_class_mask_are_counted(name):
    levels, count = CLASSES[name]
    assert images.class_count(picture(levels)) == count


def test_quality_refuses_a_class_mask_and_points_to_segmentation(project):
    RED.save("disc.png")
    Image.fromarray(BANDS.astype(np.uint8)).save("mask.png")
    entries = [str(project.photos(16)), {"path": "../disc.png", "mask": "../mask.png"}]
    report = vitcheck.record(project.write(checks={"quality": {}}, images=entries))
    assert report.exit_code == 2
    assert "mask.png marks 12 classes" in report.results[0].message
    assert "`segmentation`" in report.results[0].message
