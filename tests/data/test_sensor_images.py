"""Deep and multi-band files reach the model as they are stored, or the report says why not."""

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from skimage import data

import vitcheck
from vitcheck.data import images
from vitcheck.errors import ImageError
from vitcheck.spec import Recipe

RGB = data.astronaut()[::8, ::10]
FIVE = np.dstack([RGB, data.camera()[::8, ::10], 255 - RGB[..., 0]])
WRITERS = {
    "a.png": lambda path, values: path.write_bytes(imagecodecs.png_encode(values.copy())),
    "a.tif": lambda path, values: tifffile.imwrite(path, values),
    "lzw.tif": lambda path, values: tifffile.imwrite(path, values, compression="lzw"),
}


def seen(path, **keys):
    photo = images.read(path, Recipe(**keys))
    return np.dstack(photo.layers)[..., : len(keys.get("bands") or "RGB")], photo.warning


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("colour", [False, True])
def test_shallow_data_in_a_16_bit_file_needs_max_value(tmp_path, name, bits, colour):
    eight, white = RGB if colour else RGB[..., 0], 2**bits - 1
    for deep in (eight.astype(np.uint16) << bits - 8, np.rint(eight * (white / 255))):
        WRITERS[name](tmp_path / name, deep.astype(np.uint16))
        with pytest.raises(ImageError, match=f"nearly black.*max_value: {white}"):
            seen(tmp_path / name)
        pixels, warning = seen(tmp_path / name, max_value=white)
        assert (pixels == np.atleast_3d(eight)).all()
        assert warning is None


@pytest.mark.parametrize("name", WRITERS)
def test_full_range_16_bit_colour_needs_no_setting(tmp_path, name):
    WRITERS[name](tmp_path / name, RGB.astype(np.uint16) * 257)
    assert (seen(tmp_path / name)[0] == RGB).all()


def test_a_pgm_states_its_own_white(tmp_path):
    path = tmp_path / "a.pgm"
    path.write_bytes(b"P5 2 1 4095\n" + np.array([0, 4095], ">u2").tobytes())
    for keys in ({}, {"max_value": 4095}):
        assert seen(path, **keys)[0][0, :, 0].tolist() == [0, 255]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.float32])
@pytest.mark.parametrize("layout", ["contig", "separate", "pages", "array"])
def test_bands_are_read_in_any_layout_and_order(tmp_path, dtype, layout):
    values, white = (FIVE, None) if dtype == np.uint8 else (FIVE.astype(dtype) * 40, 255 * 40)
    options = {"planarconfig": layout} if layout in ("contig", "separate") else {}
    stored = values.transpose(2, 0, 1) if layout in ("separate", "pages") else values
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", **options)
    pixels, _ = seen(tmp_path / "a.tif", bands=(4, 0, 3, 1), max_value=white)
    assert (pixels == FIVE[..., [4, 0, 3, 1]]).all()
    with pytest.raises(ImageError, match="band 5, and it has only 0 to 4"):
        seen(tmp_path / "a.tif", bands=(5,), max_value=white)
    if layout == "pages":
        assert "first page" in seen(tmp_path / "a.tif", max_value=white)[1]
    else:
        with pytest.raises(ImageError, match=r"it has 5 bands.*bands: \["):
            seen(tmp_path / "a.tif", max_value=white)


@pytest.mark.parametrize(
    ("values", "keys", "words"),
    [
        (RGB[..., 0].astype(np.uint16) + 30_000, {}, "nearly constant"),
        (RGB.astype(np.uint16), {"max_value": 65535}, "nearly black"),
        (np.where(np.indices((64, 52)).sum(0), RGB[..., 0], np.uint16(65535)), {}, "nearly black"),
        (np.where(RGB > 9, RGB / 255, np.nan).astype("f4"), {"max_value": 1}, "not finite"),
    ],
)
def test_an_image_that_its_range_blanks_is_named(tmp_path, values, keys, words):
    tifffile.imwrite(tmp_path / "a.tif", values)
    assert words in seen(tmp_path / "a.tif", **keys)[1]


def test_a_max_value_that_turns_an_image_white_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB.astype(np.uint16) * 257)
    with pytest.raises(ImageError, match="nearly white"):
        seen(tmp_path / "a.tif", max_value=1023)


class Bands(torch.nn.Module):
    """Its features are its input, so a test can read what it was given."""

    def forward(self, batch):
        return {"features": batch}


@pytest.mark.parametrize("bands", [[0, 1, 2], [0, 1, 2, 3], [3]])
def test_a_model_gets_the_bands_as_stored_through_every_report(project, bands):
    four = np.dstack([data.astronaut(), data.camera()])[::32, ::32]
    Image.fromarray(four).save(project.root / "field.tif")
    keys = {"size": 16, "images": ["../field.tif"], "checks": {"pca": {}, "features": {}}}
    plain = vitcheck.record(project.write(**keys), force=True)
    assert "field.tif: the fourth band was read as transparency" in plain.models[0].notes[-1]

    preprocess = {"bands": bands, "mean": 0.5, "std": 0.25, "fit": "squash"}
    suite, module = project.write({"preprocess": preprocess}, **keys), Bands()
    given = []
    module.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    report = vitcheck.record(suite, modules={"tiny": module}, pictures=True)
    assert report.ok
    assert report.models[0].notes == ()
    expected = (torch.from_numpy(four[..., bands]).permute(2, 0, 1) / 255 - 0.5) / 0.25
    torch.testing.assert_close(given[0][0], expected)
    assert vitcheck.run(suite, modules={"tiny": module}).ok


@pytest.mark.parametrize(
    ("preprocess", "words"),
    [
        ({"bands": [0, 1, 2, 3], "mean": [0, 0, 0]}, "one for each of the 4 bands"),
        ({"mean": [0, 0, 0, 0]}, "another number of channels needs `bands`"),
        ({"bands": [0, 1, 2, 3]}, "one number for each band"),
    ],
)
def test_a_mean_that_does_not_fit_the_bands_is_explained(project, preprocess, words):
    ran = project.cli("record", project.write({"preprocess": preprocess}))
    assert ran.code == 2
    assert words in ran.text
