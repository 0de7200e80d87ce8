from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NearestNeighbors

from vitcheck.inference.outputs import Outputs
from vitcheck.metrics import fidelity

GRID = (3, 4)


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def picture(seed):
    blobs = np.random.default_rng(seed).integers(0, 200, (14, 14, 3), np.uint8)
    return Image.fromarray(blobs).resize((112, 112), Image.Resampling.BICUBIC)


def pixels_of(pictures):
    return torch.from_numpy(np.stack([each.resize((64, 48)) for each in pictures]))


def pictures(count):
    return pixels_of(picture(seed) for seed in range(count))


def model(count, seed=0):
    """Every patch carries its image's CLS token, so the mean patch is a good embedding too."""
    cls = normal(count, 8, seed=seed)
    return Outputs(cls[:, None] + 0.5 * normal(count, 12, 8, seed=seed + 100), GRID, cls)


def noisy(outputs, amount):
    other = model(len(outputs.cls), seed=7)
    return Outputs(outputs.patches + amount * other.patches, GRID, outputs.cls + amount * other.cls)


def sample(student, teacher, pixels):
    return fidelity.sample(student, teacher, pixels, first=0, total=len(pixels))


def ids(count):
    return [str(index) for index in range(count)]


def measure(student, teacher, pixels=None):
    pixels = pictures(len(teacher.patches)) if pixels is None else pixels
    return fidelity.measure(sample(student, teacher, pixels), ids(len(pixels)))


def by_scikit_learn(teacher, picker):
    images, patches = teacher.shape[:2]
    truth, x = (each.flatten(0, 1).double().numpy() for each in (teacher, picker))
    truth, x = cosine_similarity(truth - truth.mean(0)), x - x.mean(0)
    gains = []
    for image in range(images):
        own = np.arange(len(x)) // patches == image
        search = NearestNeighbors(n_neighbors=round(0.03 * (~own).sum()), metric="cosine")
        picks = search.fit(x[~own]).kneighbors(x[own], return_distance=False)
        cosines = truth[own][:, ~own]
        gains.append(np.take_along_axis(cosines, picks, 1).mean() - cosines.mean())
    return gains


@pytest.mark.parametrize(("images", "patches"), [(100, 1), (30, 20)])
def test_neighbour_similarity_matches_scikit_learn(images, patches):
    teacher = normal(images, patches, 6) + 3
    student = teacher @ normal(6, 9, seed=1) + normal(images, patches, 9, seed=2)
    expected = [by_scikit_learn(teacher, each) for each in (teacher, student)]
    np.testing.assert_allclose(fidelity.neighbour_similarity(teacher, [student]), expected, 0, 1e-5)


def test_score_and_interval_by_hand():
    student = torch.tensor([0.5, 0.52, 0.48, 0.54, 0.46])
    found = fidelity.score(torch.full((5,), 0.7), torch.full((5,), 0.3), student, ids(5))
    values = [0.5, 0.55, 0.45, 0.6, 0.4]
    reach = fidelity.INTERVAL_WIDENING * stats.t.ppf(0.975, 4) * stats.sem(values)
    assert stats.sem([*found.per_image.values()]) * stats.t.ppf(0.975, 4) == pytest.approx(reach)
    assert (found.low, found.value, found.high) == pytest.approx((0.5 - reach, 0.5, 0.5 + reach))


def test_a_student_worse_than_pixels_scores_zero():
    found = fidelity.score(*torch.tensor([0.7, 0.3, 0.1])[:, None].expand(3, 5), ids(5))
    assert (found.low, found.value, found.high) == (0, 0, 0)
    assert [*found.per_image.values()] == pytest.approx([-0.5] * 5)


def test_the_teacher_in_a_wider_basis_scores_one():
    teacher, basis = model(50), torch.linalg.qr(normal(20, 8)).Q.T
    found = measure(Outputs(3 * teacher.patches @ basis + 1, GRID, teacher.cls @ basis), teacher)
    assert (found.image.low, found.patch.low) == pytest.approx((1, 1), abs=1e-4)


def test_raw_pixels_score_zero():
    pixels = pictures(50)
    pooled = pixels.float().view(50, 4, 12, 4, 16, 3).mean((2, 4)).flatten(1)
    found = measure(replace(model(50, seed=1), cls=pooled), model(50), pixels)
    assert np.mean([*found.image.per_image.values()]) == pytest.approx(0, abs=1e-5)


def test_noise_lowers_the_score():
    scores = [measure(noisy(model(100), amount), model(100)).image for amount in (0.3, 1.2, 5)]
    assert scores[0].low > scores[1].high and scores[1].low > scores[2].high


def test_a_collapsed_student_scores_nothing():
    assert measure(Outputs(torch.ones(50, 12, 8), GRID), model(50)).image.low == 0


def test_good_patches_are_judged_in_place_of_a_poor_cls_token():
    found = measure(replace(model(60), cls=normal(60, 8, seed=5)), model(60))
    assert found.image.value < 0.2
    assert found.mean_patch.value > 0.5


def test_a_set_that_pixels_already_sort_is_not_judged():
    pixels = pictures(50)
    pooled = pixels.float().view(50, 4, 12, 4, 16, 3).mean((2, 4)).flatten(1)
    found = measure(model(50, seed=1), replace(model(50), cls=pooled), pixels)
    assert found.image is None


def test_the_worst_image_comes_with_both_models_neighbours():
    teacher, pixels = model(50), pictures(50)
    student = replace(teacher, cls=teacher.cls.clone())
    student.cls[20] *= -1
    worst = measure(student, teacher, pixels).worst[0]
    assert worst.image == 20
    for found, x in ((worst.teacher, teacher.cls), (worst.student, student.cls)):
        search = NearestNeighbors(n_neighbors=3, metric="cosine").fit(x - x.mean(0))
        assert list(found) == list(search.kneighbors(return_distance=False)[20])


def test_the_batch_size_changes_nothing():
    student, teacher, pixels = model(10, seed=1), model(10), pictures(10)
    parts = [
        fidelity.sample(student.take(r), teacher.take(r), pixels[r], first=r[0], total=10)
        for r in ([0, 1, 2], [3], [4, 5, 6, 7, 8, 9])
    ]
    whole = sample(student, teacher, pixels)
    torch.testing.assert_close([torch.cat(each) for each in zip(*parts, strict=True)], list(whole))


def test_a_large_set_keeps_one_patch_of_each_image():
    kept = fidelity.sample(model(2), model(2), pictures(2), first=9_998, total=10_000)
    assert kept.student_patches.shape == (2, 1, 8)


def test_patches_and_pixels_come_from_the_same_place_on_unequal_grids():
    def places(height, width):
        y, x = np.meshgrid(*((np.arange(n) + 0.5) / n for n in (height, width)), indexing="ij")
        return torch.tensor(np.stack([y, x], -1), dtype=torch.float32)[None]

    student, teacher = (Outputs(places(*grid).flatten(1, 2), grid) for grid in ((5, 9), GRID))
    kept = sample(student, teacher, (places(48, 64) * 255).round().byte())
    assert len(kept.teacher_patches[0].unique(dim=0)) == 12
    torch.testing.assert_close(kept.student_patches, kept.teacher_patches)
    colours = kept.patch_colours.unflatten(2, (4, 2)).mean(2)
    torch.testing.assert_close(colours, kept.teacher_patches, atol=0.005, rtol=0)


def test_blank_patches_that_tie_give_one_score_in_any_order():
    generator = torch.Generator().manual_seed(0)
    teacher, colours = torch.randn(2, 40, 8, 6, generator=generator)
    colours[:, :6] = 1  # a white background
    order = torch.randperm(40, generator=generator)
    plain = fidelity.neighbour_similarity(teacher, [colours])
    shuffled = fidelity.neighbour_similarity(teacher[order], [colours[order]])
    torch.testing.assert_close(shuffled, plain[:, order])
