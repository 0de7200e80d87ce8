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
