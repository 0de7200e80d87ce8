"""The quick forms of metrics give what their plain definitions do."""

import numpy as np
import pytest
import torch
from tiny_suites import AGREEMENT

import vitcheck
from vitcheck.metrics import pca, similarity
from vitcheck.metrics.basics import patch_colours
from vitcheck.tasks import teacher


@pytest.mark.parametrize(("decay", "rank"), [(0.7, 3), (0.93, 3), (1.0, 3), (1e-2, 2), (0.0, 1)])
def test_the_leading_axes_are_numpys_however_the_spectrum_falls(decay, rank):
    x = np.random.default_rng(0).normal(size=(3, 120, 150)) * decay ** np.arange(150)
    x[1] = np.random.default_rng(1).normal(size=(120, 150))  # never converges by iteration
    wanted = np.linalg.svd(x - x.mean(1, keepdims=True))[2][:, :3].transpose(0, 2, 1)
    wanted[[0, 2], :, rank:] = 0
    found = pca.leading_axes(torch.from_numpy(x), 3).numpy()
    assert abs(found) == pytest.approx(abs(wanted), abs=1e-6)


@pytest.mark.parametrize("grid", [(4, 5), (7, 3), (1, 1), (25, 33)])
def test_patch_colours_are_adaptive_average_pooling(grid):
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (2, 20, 30, 4), np.uint8))
    wanted = torch.nn.functional.adaptive_avg_pool2d(pixels.permute(0, 3, 1, 2) / 255, grid)
    torch.testing.assert_close(patch_colours(pixels, grid), wanted.flatten(2).mT)


def test_each_cosine_loses_the_mean_at_its_offset():
    x = np.random.default_rng(0).normal(size=(12, 8))
    found = similarity.cosines(similarity.gram(torch.from_numpy(x).float()[None]), (3, 4))
    x -= x.mean(0)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    cosines, (row, column) = x @ x.T, np.divmod(np.arange(12), 4)
    offsets = abs(row[:, None] - row) * 4 + abs(column[:, None] - column)
    wanted = cosines.ravel() - [cosines[offsets == each].mean() for each in offsets.flat]
    assert found[0].numpy() == pytest.approx(wanted, abs=1e-5)


def test_reported_scores_come_from_a_sample_and_gated_ones_from_all(project, monkeypatch):
    paths = sorted(map(str, project.photos(8).iterdir()))
    big = {"source": project.tiny, "args": {"seed": 1}, "reference": True}

    def scores(images, **limits):
        models = {"tiny": {"source": project.tiny}, "big": big}
        checks = {"teacher": {"model": "big", **AGREEMENT, **limits}}
        suite = project.write(images=images, models=models, checks=checks)
        metrics = vitcheck.run(suite, batch_size=3).results[0].metrics
        return [metrics[name] for name in ("cka", "ssim", "neighbour_overlap")]

    whole, half = scores(paths), scores(paths[::2])
    monkeypatch.setattr(teacher, "SAMPLED_IMAGES", 4)
    assert scores(paths) == pytest.approx(half, abs=1e-4) != whole
    assert scores(paths, min_cka=0, min_ssim=0, min_neighbour_overlap=0) == pytest.approx(whole)
