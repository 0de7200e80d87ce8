"""The metrics' invariances and ranges, and their agreement with independent implementations."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.stats import binomtest
from skimage.metrics import structural_similarity

from vitcheck.metrics import classifiers, dense, health, pca, similarity, sketch, task_scores
from vitcheck.metrics.basics import centres, relative_error
from vitcheck.metrics.ssim import ssim
from vitcheck.scoring import paired

seeded = settings(derandomize=True, deadline=None, max_examples=20, database=None)
seeds, sides, widths = st.integers(0, 2**31), st.integers(7, 12), st.integers(12, 200)


def features(seed, patches, width, images=2):
    """Random features with a falling spectrum, as real ones have."""
    noise = torch.randn(images, patches, width, generator=torch.Generator().manual_seed(seed))
    return noise * 0.7 ** torch.arange(width).clamp_max(10)


def cka(x, y):
    return similarity.correlation(*(similarity.products(similarity.gram(z)) for z in (x, y)))


def rotated(x, seed):
    square = torch.randn(x.shape[-1], x.shape[-1], generator=torch.Generator().manual_seed(seed))
    return x @ torch.linalg.qr(square).Q


@seeded
@given(seeds, st.integers(3, 20), st.integers(3, 20), st.floats(0, 1))
def test_ssim_equals_scikit_images(seed, rows, columns, blend):
    a, other = np.random.default_rng(seed).random((2, rows, columns, 3))
    b = (1 - blend) * a + blend * other
    window = max(size for size in (3, 5, 7) if size <= min(rows, columns))
    expected = structural_similarity(a, b, channel_axis=2, data_range=1, win_size=window)
    ours = ssim(*(torch.tensor(m).float().view(1, -1, 3) for m in (a, b)), (rows, columns))
    assert ours.item() == pytest.approx(expected, abs=1e-5)


@seeded
@given(seeds, sides, widths)
def test_pca_axes_are_those_of_an_exact_svd(seed, side, width):
    x = features(seed, side * side, width).double()
    exact = torch.linalg.svd(x - x.mean(1, keepdim=True), full_matrices=False).Vh[:, :3]
    assert torch.allclose((exact @ pca.leading_axes(x, 3)).abs(), torch.eye(3).double(), atol=1e-6)


@seeded
@given(seeds, sides, widths, st.floats(1e-3, 1e3))
def test_pca_map_is_deterministic_and_ignores_scale(seed, side, width, scale):
    x = features(seed, side * side, width)
    drawn = pca.draw(x, pca.fit(x))
    assert torch.equal(drawn, pca.draw(x, pca.fit(x)))
    assert torch.allclose(drawn, pca.draw(x * scale, pca.fit(x * scale)), atol=2e-3)


def test_pca_map_spans_the_1st_to_the_99th_percentile():
    x = features(0, 1000, 16)
    drawn = pca.draw(x, pca.fit(x))
    assert ((drawn == 0).sum(1) == 10).all() and ((drawn == 1).sum(1) == 10).all()


@pytest.mark.parametrize("shape", [(1, 1, 5), (1, 2, 1), (1, 49, 2)])
def test_pca_survives_features_with_fewer_than_three_dimensions(shape):
    for x in (torch.zeros(shape), torch.ones(shape), features(0, *shape[1:])):
        assert pca.draw(x, pca.fit(x)).isfinite().all()


@seeded
@given(seeds, sides, widths)
def test_an_aligned_map_undoes_a_rotation(seed, side, width):
    x = features(seed, side * side, width)
    target = pca.draw(x, pca.fit(x))
    assert ssim(pca.aligned(rotated(x, seed), target), target, (side, side)).min() > 0.98


@seeded
@given(seeds, sides, widths, widths)
def test_agreement_is_one_under_rotation_and_in_range_otherwise(seed, side, width, other):
    x, y = features(seed, side * side, width, 3), features(seed + 1, side * side, other, 3)
    scores = [
        cka,
        similarity.neighbour_overlap,
        lambda a, b: similarity.correlation(
            *(similarity.cosines(similarity.gram(x), (side, side)) for x in (a, b))
        ),
    ]
    for score in scores:
        assert score(x, 3 * rotated(x, seed) + 5).min() > 0.99
        assert torch.allclose(score(x, y), score(y, x), atol=1e-5)
        assert score(x, y).abs().max() < 0.6


@seeded
@given(seeds, st.integers(1, 5))
def test_pooled_cka_does_not_depend_on_batching(seed, batch):
    x = features(seed, 30, 12, 5) + 100
    y = x[..., :6] + features(seed + 1, 30, 6, 5)
    pooled = similarity.PooledCka()
    for pair in zip(x.split(batch), y.split(batch), strict=True):
        pooled.add(*pair)
    a, b = (each.flatten(0, 1).double() - each.double().mean((0, 1)) for each in (x, y))
    direct = (a.T @ b).square().sum() / (a.T @ a).norm() / (b.T @ b).norm()
    assert pooled.value() == pytest.approx(direct.item(), abs=1e-4)


def test_position_alone_earns_plain_cka_but_not_the_gating_scores():
    grid, place = (14, 14), torch.cos(torch.pi * centres((14, 14), torch.device("cpu")))
    x, y = (
        torch.cat([4 * place.expand(2, -1, -1), features(seed, 196, 30)], -1) for seed in (0, 1)
    )
    colours = torch.full((2, 196, 3), 0.5)
    assert cka(x, y).min() > 0.9
    assert cka(*(similarity.content(each, colours, grid) for each in (x, y))).max() < 0.1


@seeded
@given(seeds, st.integers(1, 20))
def test_effective_rank_counts_equal_directions(seed, rank):
    noise = features(seed, 100, 40)
    x = torch.linalg.qr(noise - noise.mean(1, keepdim=True)).Q[..., :rank]
    padded = rotated(torch.nn.functional.pad(x, (0, 40 - rank)), seed)
    assert health.effective_rank(padded).tolist() == pytest.approx([rank] * 2, rel=0.01)


@seeded
@given(seeds, st.sampled_from([64, 192, 768]), st.sampled_from([64, 384, 3072]))
def test_weight_structure_is_one_for_any_independent_entries(seed, rows, columns):
    generator = torch.Generator().manual_seed(seed)
    for draw in (torch.rand, torch.randn):
        weight = draw(rows, columns, generator=generator)
        assert health.weight_structure(weight).item() == pytest.approx(1, abs=0.08)
        assert health.weight_structure(weight + 2 * weight[:1]).item() > 2


@seeded
@given(seeds, st.floats(1e-3, 1))
def test_a_sketch_estimates_the_relative_error(seed, size):
    generator = torch.Generator().manual_seed(seed)
    x, noise = torch.randn(2, 1, 256, 384, generator=generator)
    new, golden = (sketch.of_patches(each).flatten(1) for each in (x + size * noise, x))
    assert relative_error(new, golden).item() == pytest.approx(size, rel=0.1)


@seeded
@given(seeds, st.floats(1e-6, 1e6))
def test_storing_a_sketch_costs_far_less_than_the_tight_limit(seed, scale):
    x = features(seed, 50, 32) * scale
    values, factors = sketch.quantise(x)
    assert relative_error(values * factors, x).max() < 1e-4


def test_patches_find_their_place_by_content_and_not_by_position():
    grid, box = (8, 8), (0.5, 0.0, 0.5)
    plain = torch.randn(2, 64, 50, generator=torch.Generator().manual_seed(0))
    zoomed = (
        plain.view(2, 8, 8, 50)[:, 4:, :4]
        .repeat_interleave(2, 1)
        .repeat_interleave(2, 2)
        .flatten(1, 2)
    )
    assert dense.finds_place(zoomed, plain, grid, box).tolist() == [1, 1]
    assert dense.finds_place(plain, plain, grid, box).max() < 0.25
    assert dense.finds_image(zoomed, plain).tolist() == [1, 1]
    assert dense.finds_image(zoomed.flip(0), plain).tolist() == [0, 0]


def test_mask_scores_tell_a_sharp_boundary_from_a_blurred_one_and_from_none():
    column = torch.arange(144) % 12
    inside, noise = column >= 6, torch.randn(144, 30, generator=torch.Generator().manual_seed(0))

    def scores(signal):
        return dense.mask_scores(
            torch.cat([signal[:, None], 0.3 * noise], 1), inside, (12, 12)
        ).tolist()

    sharp, blurred, none = (
        scores(4.0 * inside),
        scores((column - 5.5) / 3),
        scores(torch.zeros(144)),
    )
    assert sharp == pytest.approx([1, 1], abs=0.1)
    assert blurred[0] > 0.85 and blurred[1] < 0.5
    assert none[0] == pytest.approx(0.5, abs=0.12)


def test_knn_leaves_each_image_out():
    classes = torch.tensor([0, 0, 1, 1])
    near = torch.tensor([[1, 0], [1, 0.1], [0, 1], [0.1, 1]])
    assert classifiers.knn_predictions(near, classes, 1).tolist() == [0, 0, 1, 1]
    assert classifiers.knn_predictions(near[[0, 2, 1, 3]], classes, 1).tolist() == [1, 1, 0, 0]


@seeded
@given(seeds, st.integers(2, 100))
def test_the_paired_interval_equals_scipys(seed, count):
    new, old = np.random.default_rng(seed).random((2, count))
    found = paired.Mean.of(new - old)
    interval = stats.ttest_rel(new, old, alternative="less").confidence_interval(0.99)
    assert found.value + found.half_width(paired.CONFIDENCE) == pytest.approx(interval.high)


@pytest.mark.parametrize(("right", "count"), [(0, 5), (3, 7), (40, 40), (131, 200)])
def test_the_interval_of_an_accuracy_is_scipys_wilson(right, count):
    found = task_scores.mean({str(i): float(i < right) for i in range(count)}, hits=True)
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(tuple(expected))
