import numpy as np
import report_samples as samples
from skimage.transform import resize

from vitcheck.reports import colours


def smooth_grid(side, seed=0):
    coarse = np.random.default_rng(seed).normal(size=(4, 4, 8))
    return resize(coarse, (side, side), order=1, mode="edge")


def distance(a, b):
    return np.abs(a.astype(float) - b).mean()


def test_the_first_model_is_stretched_between_its_percentiles():
    grid = np.arange(10_000.0).reshape(100, 100, 1).repeat(4, axis=2)
    grid[-1, -1] = 1e9
    [rgb] = colours.align([grid])
    assert rgb.shape == (100, 100, 3)
    assert (rgb[0] == 0).all()
    assert (rgb[-1] == 255).all()
    assert abs(int(rgb[50, 0, 0]) - 128) <= 1


def test_rotated_components_on_another_grid_get_the_same_colours():
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(8, 8)))[0]
    other = smooth_grid(14) @ rotation
    first, fitted = colours.align([smooth_grid(16), other])
    expected = colours.enlarge(first, 14, 14)
    assert distance(fitted, expected) < 3
    assert distance(colours.align([other])[0], expected) > 30


def test_an_unrelated_model_cannot_copy_the_first_map():
    noise = np.random.default_rng(2).normal(size=(16, 16, 200))
    first, fitted = colours.align([smooth_grid(16), noise])
    assert fitted.std(axis=(0, 1)).max() < 0.4 * first.std(axis=(0, 1)).min()


def test_a_model_with_no_grid_or_a_flat_one_does_not_set_the_colours():
    sound = samples.panel()
    flat = sound.model_copy(update={"components": bytes(len(sound.components))})
    gridless = sound.model_copy(update={"rows": 0, "columns": 0, "components": b"", "scales": ()})
    nothing, plain, rgb = colours.maps([gridless, flat, sound])
    assert nothing is None
    assert np.ptp(plain, axis=(0, 1)).max() <= 1
    assert (rgb == colours.maps([sound])[0]).all()


def test_a_named_model_can_set_the_colours():
    panels = [samples.panel(name, seed=seed) for seed, name in enumerate("abc")]
    assert (colours.maps(panels, lead="c")[2] == colours.maps(panels[2:])[0]).all()


def test_fewer_than_three_components_still_make_a_map():
    assert colours.maps([samples.panel(side=2, k=1)])[0].shape == (2, 2, 3)


def test_enlarging_is_bilinear_between_the_patches_centres():
    rgb = np.random.default_rng(0).integers(0, 256, (14, 10, 3), dtype=np.uint8)
    expected = resize(rgb, (224, 160), order=1, mode="edge", preserve_range=True).round()
    assert np.abs(colours.enlarge(rgb, 224, 160) - expected).max() <= 1


def test_noise_on_a_coarse_grid_does_not_reproduce_the_first_map():
    lead, noise = np.random.default_rng(0).normal(size=(2, 3, 3, 8))
    first, fitted = colours.align([lead, noise])
    assert distance(first, fitted) > 30
