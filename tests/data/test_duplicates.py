"""Copies and near-copies."""

import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from vitcheck.data import duplicates
from vitcheck.data.images import DecodedImage


def picture(seed):
    blobs = np.random.default_rng(seed).integers(0, 200, (14, 14, 3), np.uint8)
    return Image.fromarray(blobs).resize((112, 112), Image.Resampling.BICUBIC)


def firsts(pictures):
    found = tuple(duplicates.Fingerprint.of(DecodedImage((each,), "")) for each in pictures)
    return list(duplicates.near_copies(found))


def jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=30)
    return Image.open(file)


@pytest.mark.parametrize(
    "alter",
    [
        Image.Image.copy,
        jpeg,
        ImageOps.mirror,
        lambda image: image.reduce(2),
        lambda image: image.crop((3, 5, 108, 110)),
        lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    ],
    ids=["copy", "jpeg", "mirror", "resize", "crop", "brighter"],
)
def test_a_near_copy_is_known_by_its_original(alter):
    originals = [picture(seed) for seed in range(60)]
    assert firsts([*originals, *map(alter, originals)]) == [*range(60)] * 2


def test_blank_images_count_once_for_each_shade():
    assert firsts(Image.new("RGB", (8, 8), shade) for shade in ("black", "white") * 3) == [0, 1] * 3


def test_parts_that_share_a_layout_are_different_pictures():
    """As solar cells do: the same dark bars, on a grain of their own."""
    cells = 150 + 6 * np.random.default_rng(0).normal(size=(20, 64, 64))
    cells[:, 12::18], cells[:, :, :2] = 30, 30
    parts = [Image.fromarray(cell.astype(np.uint8)).resize((256, 256)) for cell in cells]
    assert firsts([*parts, jpeg(parts[3])]) == [*range(20), 3]


def test_the_frames_of_a_slow_pan_are_one_group():
    grain = np.random.default_rng(0).integers(0, 255, (2, 24, 48), np.uint8)
    scenes = [Image.fromarray(each).resize((256, 128), Image.Resampling.BICUBIC) for each in grain]
    frames = (scene.crop((x, 0, x + 128, 128)) for scene in scenes for x in range(0, 24, 3))
    found = tuple(duplicates.Fingerprint.of(DecodedImage((f,), "")) for f in frames)
    assert len(set(duplicates.near_copies(found))) > 2
    assert duplicates.near_copy_groups(found) == (0,) * 8 + (1,) * 8
