"""Whether a student finds the same images, and the same patches, alike as its teacher does.

Both fidelities ask how similar the *teacher* finds the neighbours that the student picks. They are
0 where raw pixels pick as well, and 1 where the student picks the teacher's own neighbours.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from vitcheck.lazy import torch
from vitcheck.metrics.basics import TIED, centred, nearest_shares, patch_colours, resample, unit
from vitcheck.results import Score
from vitcheck.scoring import paired

if TYPE_CHECKING:
    from vitcheck.inference.outputs import Outputs

GOOD_FIDELITY = 0.5
"""From here on patches count as good, and below it a CLS token as poor."""
MEAN_PATCH_LEAD = 0.1
"""How far the mean patch must beat a poor CLS token to be judged in its place."""
MAX_PIXEL_SHARE = 0.85
"""Where raw pixels get this far, too little is left to measure."""

NEIGHBOUR_SHARE = 0.03
"""A share and not a count, so that scores do not rise with the number of images."""
MAX_PATCHES = 2048
INTERVAL_WIDENING = 1.4
"""Images are each other's neighbours, so their values are not independent."""


class FidelitySample(NamedTuple):
    """What the scores need of each image: a few vectors, whatever its size."""

    student: torch.Tensor
    """`(B, Ds)`: the CLS token, else the mean patch."""
    student_mean: torch.Tensor
    """`(B, Ds)`: the mean patch."""
    teacher: torch.Tensor
    """`(B, Dt)`"""
    colours: torch.Tensor
    """`(B, 16 * C)`: the pixels, pooled to 4 x 4."""
    student_patches: torch.Tensor
    """`(B, P, Ds)`, at the centres of P of the teacher's patches."""
    teacher_patches: torch.Tensor
    """`(B, P, Dt)`"""
    patch_colours: torch.Tensor
    """`(B, P, 4 * C)`: those patches' pixels, pooled to 2 x 2."""


@dataclass(frozen=True)
class WorstImage:
    """An image and its nearest neighbours by each model, as positions among the images."""

    image: int
    teacher: tuple[int, ...]
    student: tuple[int, ...]


@dataclass(frozen=True)
class Fidelity:
    """A score is None where the images are too few, or raw pixels give the teacher's neighbours."""

    images: int
    image: Score | None = None
    patch: Score | None = None
    mean_patch: Score | None = None
    """Image fidelity by the mean patch, if the patches are good and do better than a poor CLS."""
    pixel_share: float = 1
    """How far raw pixels get, from random neighbours (0) to the teacher's own (1)."""
    worst: tuple[WorstImage, ...] = ()
    """The images with the lowest image fidelity, lowest first."""


def sample(
    student: Outputs, teacher: Outputs, pixels: torch.Tensor, *, first: int, total: int
) -> FidelitySample:
    """What to keep of a batch: uint8 `pixels` `(B, H, W, C)` show the region that both models saw.

    `first` is the position of its first image among all `total`. That alone picks an image's
    patches, so the batch size changes nothing.
    """
    device, (height, width) = teacher.patches.device, teacher.grid
    count = max(1, min(MAX_PATCHES // total, 32))
    pixels = pixels.to(device)
    steps = first * count + torch.arange(len(pixels) * count, device=device).view(-1, count)
    # Roberts' R2 sequence in 16-bit integers: it spreads any run of points evenly over the grid.
    rows, columns = steps * 49471 % 65536 * height // 65536, steps * 37345 % 65536 * width // 65536
    places = (rows * width + columns)[..., None]
    levels = pixels.float()
    quarters = patch_colours(levels, (2 * height, 2 * width)).unflatten(1, (height, 2, width, 2))
    maps = (
        resample(student.patches, student.grid, teacher.grid),
        teacher.patches,
        quarters.transpose(2, 3).flatten(3).flatten(1, 2),
    )
    student_patches, teacher_patches, colours = (each.take_along_dim(places, 1) for each in maps)
    return FidelitySample(
        student.summary,
        student.patches.mean(1),
        teacher.summary,
        patch_colours(levels, (4, 4)).flatten(1),
        student_patches,
        teacher_patches,
        colours,
    )


def neighbour_similarity(teacher: torch.Tensor, others: Sequence[torch.Tensor]) -> torch.Tensor:
    """The teacher's mean cosine to the neighbours that each model picks, above that to all.

    `(M, P, Dt), K x (M, P, Dk) -> (1 + K, M)`, the teacher's own picks first. A vector's
    neighbours are the nearest 3% in *other* images, once each model is centred over the set.
    """
    images, patches = teacher.shape[:2]
    models = [unit(centred(each.flatten(0, 1))) for each in (teacher, *others)]
    candidates = (images - 1) * patches
    k = max(2, round(NEIGHBOUR_SHARE * candidates))
    owner = torch.arange(images * patches, device=teacher.device) // patches
    blocks, step = [], max(1, MAX_PATCHES**2 // len(owner))
    for start in range(0, len(owner), step):
        rows = slice(start, start + step)
        own = owner[rows, None] == owner
        truth = (models[0][rows] @ models[0].T).masked_fill_(own, 0)
        truth -= truth.sum(1, keepdim=True) / candidates
        cosines = itertools.chain([truth.clone()], (x[rows] @ x.T for x in models[1:]))
        means = [_mean_at_nearest(truth, each.masked_fill_(own, -3), k) for each in cosines]
        blocks.append(torch.stack(means))
    return torch.cat(blocks, 1).view(-1, images, patches).mean(2)


def _mean_at_nearest(values: torch.Tensor, cosines: torch.Tensor, k: int) -> torch.Tensor:
    """`(R, M), (R, M) -> (R,)`. Only the rows with a tie need the slower `nearest_shares`."""
    best, places = cosines.topk(k + 1)
    means = values.gather(1, places[:, :k]).mean(1)
    tied = (best[:, k - 1] - best[:, k] <= TIED).nonzero()[:, 0]
    means[tied] = (nearest_shares(cosines[tied], k) * values[tied]).sum(1) / k
    return means


def score(
    teacher: torch.Tensor, pixels: torch.Tensor, student: torch.Tensor, ids: Sequence[str]
) -> Score | None:
    """`(student - pixels) / (teacher - pixels)`, from three `(M,)` of `neighbour_similarity`."""
    best, scale = float(teacher.mean()), float((teacher - pixels).mean())
    if best < 1e-4 or scale < (1 - MAX_PIXEL_SHARE) * best:
        return None
    loss = (teacher - student) / scale
    # The delta method for a ratio: the pixels' score comes from the same images.
    residuals = loss - loss.mean() * (teacher - pixels) / scale
    half_width, mean = (
        INTERVAL_WIDENING * paired.half_width(residuals.tolist()),
        1 - float(loss.mean()),
    )
    value, low, high = (
        min(max(each, 0.0), 1.0) for each in (mean, mean - half_width, mean + half_width)
    )
    # Spread as widely as the interval assumes, so that a paired test is no surer than it.
    spread = (mean - INTERVAL_WIDENING * (loss - loss.mean())).tolist()
    return Score(value=value, low=low, high=high, per_image=dict(zip(ids, spread, strict=True)))


def nearest(features: torch.Tensor, rows: torch.Tensor, k: int) -> torch.Tensor:
    """Those rows' nearest other rows, nearest first: `(M, D), (R,) -> (R, k)`."""
    x = unit(centred(features))
    return (x[rows] @ x.T).scatter(1, rows[:, None], -3).topk(min(k, len(x) - 1)).indices


def measure(kept: FidelitySample, ids: Sequence[str]) -> Fidelity:
    """Both fidelities over images that are no near-copies. Their features must be finite."""
    if len(ids) < 4:
        return Fidelity(len(ids))
    teacher, pixels, student = neighbour_similarity(
        kept.teacher_patches, [kept.patch_colours, kept.student_patches]
    )
    patch = score(teacher, pixels, student, ids)
    teacher, pixels, by_summary, by_mean = neighbour_similarity(
        kept.teacher[:, None], [x[:, None] for x in (kept.colours, kept.student, kept.student_mean)]
    )
    image, mean = score(teacher, pixels, by_summary, ids), score(teacher, pixels, by_mean, ids)
    if image is None or mean is None:
        return Fidelity(len(ids), patch=patch)
    good_patches = patch is not None and patch.value >= GOOD_FIDELITY
    poor_cls = image.value < min(GOOD_FIDELITY, mean.value - MEAN_PATCH_LEAD)
    worst = (by_summary - teacher).argsort(stable=True)[:4]
    found = (map(tuple, nearest(x, worst, 3).tolist()) for x in (kept.teacher, kept.student))
    return Fidelity(
        len(ids),
        image,
        patch,
        mean if good_patches and poor_cls else None,
        float(pixels.mean() / teacher.mean()),
        tuple(map(WorstImage, worst.tolist(), *found)),
    )
