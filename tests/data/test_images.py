"""Each kind of file gives the picture that a viewer shows."""

import hashlib
import itertools
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageFile

from vitcheck.data import images
from vitcheck.errors import ImageError
from vitcheck.spec import Recipe

PIXELS = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3) * 3
PICTURE = Image.fromarray(PIXELS)


@pytest.fixture
def decoded(tmp_path):
    def through(image, name, **options):
        image.save(tmp_path / name, **options)
        picture, _ = images.decode(tmp_path / name)
        assert picture.mode == "RGB"
        return np.asarray(picture)

    return through


SHOWN = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS, -1),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS),
    0: PIXELS,
}


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif", "lzw.tif", "a.jpg"])
def test_exif_orientation_is_applied_once(decoded, name):
    for orientation, shown in SHOWN.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        options = {
            "a.webp": {"exif": exif, "lossless": True},
            "a.jpg": {"exif": exif, "quality": 100, "subsampling": 0},
            "lzw.tif": {"tiffinfo": {274: orientation or 1}, "compression": "tiff_lzw"},
        }.get(name, {"exif": exif})
        found = decoded(PICTURE, name, **options).astype(int)
        np.testing.assert_allclose(found, shown, atol=3 * (name == "a.jpg"))


def test_a_tag_of_the_wrong_type_does_not_cost_the_orientation(decoded):
    orientation = struct.pack("<HHII", 0x112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x11A, 2, 4, b"abc")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    assert decoded(PICTURE, "a.jpg", exif=exif).shape == (6, 4, 3)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("tags", [b"not tags at all", b"II*\0"])
def test_damaged_exif_is_passed_over(decoded, name, tags):
    assert decoded(PICTURE, name, exif=b"Exif\0\0" + tags).shape == (4, 6, 3)


@pytest.mark.parametrize(
    ("mode", "value", "name", "shown"),
    [
        ("L", 77, "a.png", (77, 77, 77)),
        ("1", 1, "a.png", (255, 255, 255)),
        ("P", (10, 200, 30), "a.png", (10, 200, 30)),
        ("P", (10, 200, 30), "a.gif", (10, 200, 30)),
        ("RGBA", (10, 200, 30, 255), "a.png", (10, 200, 30)),
        ("RGBA", (10, 200, 30, 0), "a.png", (255, 255, 255)),
        ("RGBA", (255, 0, 0, 51), "a.tif", (255, 204, 204)),
        ("LA", (0, 51), "a.png", (204, 204, 204)),
        ("CMYK", (0, 255, 255, 0), "a.jpg", (255, 0, 0)),
        ("CMYK", (0, 0, 0, 255), "a.tif", (0, 0, 0)),
        ("I;16", 100 * 257, "a.png", (100, 100, 100)),
        ("I;16", 65535, "a.tif", (255, 255, 255)),
        ("I;16B", 100 * 257, "a.tif", (100, 100, 100)),
        ("I;16", 100 * 257, "a.pgm", (100, 100, 100)),
        ("F", 0.2, "a.tif", (51, 51, 51)),
    ],
)
def test_each_mode_gives_its_colour(decoded, mode, value, name, shown):
    assert (decoded(Image.new(mode, (8, 8), value), name) == shown).all()


def test_sixteen_bit_colour_keeps_its_brightness(tmp_path):
    path = tmp_path / "a.ppm"
    path.write_bytes(b"P6 6 4 65535\n" + (PIXELS.astype(np.uint16) * 257).astype(">u2").tobytes())
    np.testing.assert_array_equal(images.decode(path)[0], PIXELS)


def test_a_palettes_transparent_colour_shows_the_background(decoded):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([0, 0, 0, 10, 200, 30])
    assert decoded(image, "a.png", transparency=0).tolist() == [[[255] * 3, [10, 200, 30]]]


def grey_press_profile():
    """An ICC profile of a press whose every ink prints the same neutral grey."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    corners = (
        bytes([128 if any(inks) else 255, 128, 128]) for inks in itertools.product((0, 1), repeat=4)
    )
    table = (
        b"mft1"
        + bytes([0, 0, 0, 0, 4, 3, 2, 0])
        + identity
        + ramp * 4
        + b"".join(corners)
        + ramp * 3
    )
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


def test_cmyk_follows_its_own_profile_but_not_a_leftover_rgb_one(decoded):
    red = Image.new("CMYK", (8, 8), (0, 255, 255, 0))
    printed = decoded(red, "a.jpg", icc_profile=grey_press_profile())
    assert np.ptp(printed) <= 1
    assert printed.max() < 128
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert (decoded(red, "a.jpg", icc_profile=srgb) == (255, 0, 0)).all()


def test_values_with_no_known_white_are_refused(decoded):
    with pytest.raises(ImageError, match="white is unknown"):
        decoded(Image.new("F", (2, 2), 300.0), "a.tif")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not an image"),
        (b"<html>Not found</html>", "not an image"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        # Headers alone, so the refusal cannot have waited for the pixels.
        (b"P6 11000 11000 255\n", "limit of 120,000,000 pixels"),
        (b"P6 60000 60000 255\n", "limit of 120,000,000 pixels"),
        (None, "No such file"),
    ],
)
def test_an_unreadable_file_is_named_with_the_reason(tmp_path, content, words):
    path = tmp_path / "a.jpg"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ImageError, match=words) as caught:
        images.decode(path)
    assert str(path) in str(caught.value)


def test_half_a_photo_is_an_error_even_after_a_library_made_pillow_lenient(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    (tmp_path / "a.jpg").write_bytes(images.sample_path("rocket").read_bytes()[:20_000])
    with images.whole_files_only(), pytest.raises(ImageError, match="truncated"):
        images.decode(tmp_path / "a.jpg")
    assert ImageFile.LOAD_TRUNCATED_IMAGES


def test_the_digest_is_that_of_the_file():
    path = images.sample_path("rocket")
    assert images.decode(path)[1] == hashlib.sha256(path.read_bytes()).hexdigest()


def test_crop_keeps_the_centre_and_squash_keeps_everything():
    flag = Image.fromarray(np.eye(3, dtype=np.uint8)[None] * 255).resize((96, 32), 0)
    recipes = (Recipe(24, fit, 1.0, interpolation="nearest") for fit in ("crop", "squash"))
    cropped, squashed = (images.render(flag, images.View(recipe)) for recipe in recipes)
    assert (cropped == (0, 255, 0)).all()
    assert squashed[0, ::8].tolist() == [[255, 0, 0], [0, 255, 0], [0, 0, 255]]


@pytest.mark.parametrize("size", [(1, 1), (1, 60_000), (60_000, 2)])
def test_any_shape_gives_the_models_square(size):
    pixels = images.render(Image.new("RGB", size, "red"), images.View(Recipe()))
    assert pixels.shape == (224, 224, 3)
    assert (pixels == (255, 0, 0)).all()


@pytest.mark.parametrize("level", [1, 255])
def test_a_mask_may_mark_its_object_with_one_or_with_white(level):
    mask = Image.frombytes("L", (2, 1), bytes([0, level])).convert("RGB")
    assert np.asarray(images.binary(mask))[0, :, 0].tolist() == [0, 255]
