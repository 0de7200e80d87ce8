"""Whether a student finds the same images, and the same patches, alike as its teacher does.

Both fidelities ask how similar the *teacher* finds the neighbours that the student picks. They are
0 where raw pixels pick as well, and 1 where the student picks the teacher's own neighbours.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Literal

from vitcheck.lazy import torch
from vitcheck.metrics.basics import centred, patch_colours, resample, unit

if TYPE_CHECKING:
    from vitcheck.core.outputs import Outputs

Band = Literal["broken", "weak", "good", "too few images", "pixels suffice"]

# Measured by benchmarks/fidelity.py.
MIN_IMAGE_FIDELITY = 0.33
"""Below this a student is broken."""
GOOD_FIDELITY = 0.5
MIN_IMAGES = 40
"""Distinct images that a verdict needs."""
HIGH_PIXEL_SHARE = 0.4
"""Where raw pixels get this far, as on video frames, a broken student must fail on patches too."""
MIN_PATCH_FIDELITY = 0.15
"""Only for such images. There, sound convolutional networks score 0.2 to 0.35."""
MEAN_PATCH_LEAD = 0.1
"""How far the mean patch must beat a poor CLS token to be judged in its place."""
MAX_PIXEL_SHARE = 0.85
"""Where raw pixels get this far, too little is left to measure."""
SAME_PICTURE = 0.8
"""The correlation of two thumbnails' detail from which they show one picture."""

NEIGHBOUR_SHARE = 0.03
"""A share and not a count, so that scores do not rise with the number of images."""
MAX_PATCHES = 2048
INTERVAL_WIDENING = 1.4
"""Images are each other's neighbours, so their values are not independent."""


@dataclass(frozen=True)
class FidelitySample:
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
    thumbnails: torch.Tensor
    """`(B, 24, 24)`: grey, 0 to 255."""

    @staticmethod
    def join(parts: Sequence[FidelitySample]) -> FidelitySample:
        return FidelitySample(
            *(torch.cat([getattr(p, f.name) for p in parts]) for f in fields(FidelitySample))
        )

    def take(self, rows: Sequence[int]) -> FidelitySample:
        return FidelitySample(*(getattr(self, field.name)[list(rows)] for field in fields(self)))


@dataclass(frozen=True)
class FidelityScore:
    """A fidelity and its 95% interval over images, each held to 0 to 1."""

    value: float
    low: float
    high: float
    per_image: tuple[float, ...]
    """One for each distinct image. Their mean is `value`, before it is held to 0 to 1."""
    pixel_share: float
    """How far raw pixels get, from random neighbours (0) to the teacher's own (1)."""


@dataclass(frozen=True)
class Departure:
    """An image and its nearest neighbours by each model, as positions among all the images."""

    image: int
    teacher: tuple[int, ...]
    student: tuple[int, ...]


@dataclass(frozen=True)
class Fidelity:
    """A score is None where the images are too few, or raw pixels give the teacher's neighbours."""

    distinct: tuple[int, ...]
    """The positions of the images that were scored. They do not depend on the student."""
    image: FidelityScore | None = None
    patch: FidelityScore | None = None
    mean_patch: FidelityScore | None = None
    """Image fidelity by the mean patch, if the patches are good and do better than a poor CLS."""
    departures: tuple[Departure, ...] = ()
    """The images with the lowest image fidelity, lowest first."""

    @property
    def judged(self) -> FidelityScore | None:
        """The score that the band rests on."""
        return self.mean_patch or self.image

    @property
    def band(self) -> Band:
        if len(self.distinct) < MIN_IMAGES:
            return "too few images"
        if self.judged is None:
            return "pixels suffice"
        if self.judged.value >= MIN_IMAGE_FIDELITY:
            return "good" if self.judged.value >= GOOD_FIDELITY else "weak"
        sound_patches = self.patch is not None and self.patch.value >= MIN_PATCH_FIDELITY
        return "weak" if sound_patches and self.judged.pixel_share >= HIGH_PIXEL_SHARE else "broken"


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
    grey = torch.stack(levels.unbind(-1), 1).mean(1, keepdim=True)
    return FidelitySample(
        student.summary.clone(),  # a view would keep all the tokens
        student.patches.mean(1),
        teacher.summary.clone(),
        patch_colours(levels, (4, 4)).flatten(1),
        student_patches,
        teacher_patches,
        colours,
        torch.nn.functional.interpolate(grey, 24, mode="bilinear", antialias=True)[:, 0],
    )


def distinct_images(thumbnails: torch.Tensor, teacher: torch.Tensor) -> list[int]:
    """The images that repeat no earlier one: `(M, 24, 24), (M, D) ->` their positions.

    A repeat is a copy, or one re-encoded, resized, brightened, mirrored or slightly cropped. Each
    image is compared with the 32 *kept* ones that the teacher finds nearest, so the frames of a
    slow video are thinned and not chained into one.
    """
    functional, maps = torch.nn.functional, thumbnails.cpu()[:, None]
    detail = maps - functional.avg_pool2d(maps, 5, 1, 2, count_include_pad=False)

    def grid(zooms: Sequence[float], shifts: Sequence[float]) -> torch.Tensor:
        moves = itertools.product(zooms, shifts, shifts)
        theta = torch.tensor([[[0.75 * z, 0, x], [0, 0.75 * z, y]] for z, y, x in moves])
        points = functional.affine_grid(theta, [len(theta), 1, 16, 16], align_corners=False)
        return points.flatten(1, 2)[None]

    def windows(images: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
        # As channels of one image, they share the work of placing the points.
        values = functional.grid_sample(images.transpose(0, 1), points, align_corners=False)[0]
        values -= values.mean(2, keepdim=True)
        return values.div_(values.norm(dim=2, keepdim=True).clamp_min(1e-12))

    still = grid([1], [0])
    moved = grid([0.88, 0.94, 1, 1.06, 1.13], [0.06 * step for step in range(-3, 4)])
    centres = torch.cat([windows(detail, still), windows(detail.flip(3), still)], 1)
    directions = unit(centred(teacher.cpu()))
    kept, bank, count = torch.zeros(len(maps), dtype=torch.long), directions.clone(), 1
    shifted = (each for block in detail.split(16) for each in windows(block, moved))
    for image, own in itertools.islice(enumerate(shifted), 1, None):
        near = kept[(bank[:count] @ directions[image]).topk(min(32, count)).indices]
        match = (centres[near] @ own.T).max()
        # A blank image has no detail to correlate.
        if match < SAME_PICTURE and (maps[near] - maps[image]).abs().amax((1, 2, 3)).min() > 1:
            kept[count], bank[count] = image, directions[image]
            count += 1
    return kept[:count].tolist()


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
    blocks = []
    for start in range(0, len(owner), 512):
        rows = slice(start, start + 512)
        own = owner[rows, None] == owner
        truth = (models[0][rows] @ models[0].T).masked_fill_(own, 0)
        truth -= truth.sum(1, keepdim=True) / candidates
        cosines = itertools.chain([truth.clone()], (x[rows] @ x.T for x in models[1:]))
        picks = (each.masked_fill_(own, -3).topk(k, sorted=False).indices for each in cosines)
        blocks.append(torch.stack([truth.gather(1, each).mean(1) for each in picks]))
    return torch.cat(blocks, 1).view(-1, images, patches).mean(2)


def score(
    teacher: torch.Tensor, pixels: torch.Tensor, student: torch.Tensor
) -> FidelityScore | None:
    """`(student - pixels) / (teacher - pixels)`, from three `(M,)` of `neighbour_similarity`."""
    from scipy.special import stdtrit

    best, scale = float(teacher.mean()), float((teacher - pixels).mean())
    if best < 1e-4 or scale < (1 - MAX_PIXEL_SHARE) * best:
        return None
    loss = (teacher - student) / scale
    # The delta method for a ratio: the pixels' score comes from the same images.
    error = float((loss - loss.mean() * (teacher - pixels) / scale).std()) / len(loss) ** 0.5
    reach = INTERVAL_WIDENING * float(stdtrit(len(loss) - 1, 0.975)) * error
    per_image = tuple((1 - loss).tolist())
    mean = statistics.fmean(per_image)
    value, low, high = (min(max(each, 0.0), 1.0) for each in (mean, mean - reach, mean + reach))
    return FidelityScore(value, low, high, per_image, 1 - scale / best)


def nearest(features: torch.Tensor, rows: torch.Tensor, k: int) -> torch.Tensor:
    """Those rows' nearest other rows, nearest first: `(M, D), (R,) -> (R, k)`."""
    x = unit(centred(features))
    return (x[rows] @ x.T).scatter(1, rows[:, None], -3).topk(min(k, len(x) - 1)).indices


def measure(everything: FidelitySample, *, departures: int = 4, neighbours: int = 3) -> Fidelity:
    """Both fidelities over the distinct images of a set. Its features must be finite."""
    distinct = distinct_images(everything.thumbnails, everything.teacher)
    if len(distinct) < 4:
        return Fidelity(tuple(distinct))
    kept = everything.take(distinct)
    patch = score(
        *neighbour_similarity(kept.teacher_patches, [kept.patch_colours, kept.student_patches])
    )
    teacher, pixels, by_summary, by_mean = neighbour_similarity(
        kept.teacher[:, None], [x[:, None] for x in (kept.colours, kept.student, kept.student_mean)]
    )
    image, mean = score(teacher, pixels, by_summary), score(teacher, pixels, by_mean)
    if image is None or mean is None:
        return Fidelity(tuple(distinct), patch=patch)
    good_patches = patch is not None and patch.value >= GOOD_FIDELITY
    poor_cls = image.value < min(GOOD_FIDELITY, mean.value - MEAN_PATCH_LEAD)
    worst = (by_summary - teacher).argsort(stable=True)[:departures]
    positions = torch.tensor(distinct, device=worst.device)
    found = (positions[nearest(x, worst, neighbours)] for x in (kept.teacher, kept.student))
    return Fidelity(
        tuple(distinct),
        image,
        patch,
        mean if good_patches and poor_cls else None,
        tuple(
            Departure(int(position), tuple(by_teacher.tolist()), tuple(by_student.tolist()))
            for position, by_teacher, by_student in zip(positions[worst], *found, strict=True)
        ),
    )
