"""When two files show the same picture, whichever model looks at them.

A *copy* has the same pixels, in any file. A *near-copy* was encoded again, resized, brightened,
mirrored or slightly cropped, as the next frame of a video is.
"""

from __future__ import annotations

import filecmp
import functools
import hashlib
import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from vitcheck.data.images import DecodedImage
from vitcheck.files.storage import file_digest
from vitcheck.lazy import torch
from vitcheck.spec import Probe

SAME_LAYOUT, SAME_TEXTURE = 0.7, 0.7
"""Two correlations that near-copies reach. Solar cells, or trousers on a floor, share the first."""
_SIDE = 64
_CANDIDATES = 32


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    """Of all the decoded pixels."""
    thumbnail: bytes
    """64 x 64, grey."""

    @classmethod
    def of(cls, image: DecodedImage) -> Fingerprint:
        first = image.layers[0]
        small = first.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, None, 3)
        # A checksum is many times quicker than a hash, and the thumbnail rules out a clash.
        checksums = [zlib.crc32(layer.tobytes()) for layer in image.layers]
        digest = hashlib.sha256(f"{first.size} {checksums}".encode() + small.tobytes())
        return cls(digest.hexdigest(), small.tobytes())


class CopyFilter:
    """Identical files are known at once, and identical pixels as the images are decoded."""

    def __init__(self, given: Sequence[Probe]) -> None:
        self.originals = identical_files(given)
        """For each copy, the image that counts."""
        self._first: dict[str, Probe] = {}

    def keeps(self, probe: Probe, fingerprint: Fingerprint) -> bool:
        if probe in self.originals:
            return False
        first = self._first.setdefault(fingerprint.digest, probe)
        if probe.mask and not first.mask:  # leaving it out would lose the mask's scores
            self._first[fingerprint.digest] = probe
        elif first is not probe:
            self.originals[probe] = first
        return probe not in self.originals


def identical_files(given: Sequence[Probe]) -> dict[Probe, Probe]:
    """For each probe whose file has the same bytes as another's, the one that counts."""
    by_size: dict[int, list[Probe]] = defaultdict(list)
    for probe in sorted(given, key=lambda probe: (not probe.mask, len(probe.path.name), probe.id)):
        with suppress(OSError):  # decoding it will say what is wrong
            by_size[probe.path.stat().st_size].append(probe)
    first: dict[str, Probe] = {}
    found = {}
    for probe in (probe for alike in by_size.values() if len(alike) > 1 for probe in alike):
        with suppress(OSError):
            if (original := first.setdefault(file_digest(probe.path), probe)) is not probe:
                found[probe] = original
    return found


def with_namesakes(files: Iterable[Path], others: Iterable[Path]) -> set[Path]:
    """The files that have the name and the bytes of one of `others`, which may be millions."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        by_name[file.name].append(file)
    found = set()
    for other in others:
        for file in by_name.get(other.name, ()):
            with suppress(OSError):
                if filecmp.cmp(file, other, shallow=False):
                    found.add(file)
    return found


@functools.lru_cache(8)  # every model, and each of its tasks, asks about the same images
def near_copies(fingerprints: tuple[Fingerprint, ...]) -> tuple[int, ...]:
    """For each image, the position of the first that shows its picture: its own, if it is new.

    Each is compared with the 32 *new* ones that are most like it in outline, so the frames of a
    slow video are thinned, and not chained into one.
    """
    functional = torch.nn.functional
    levels = np.frombuffer(b"".join(each.thumbnail for each in fingerprints), np.uint8)
    maps = torch.tensor(levels).view(-1, 1, _SIDE, _SIDE)
    small = torch.cat(
        [
            functional.interpolate(m.float(), 24, mode="bilinear", antialias=True)
            for m in maps.split(256)
        ]
    )
    detail = small - _blurred(small, 5)
    coarse = functional.avg_pool2d(small + small.flip(3), 3).flatten(1)
    outlines = functional.normalize(coarse - coarse.mean(1, keepdim=True))
    still = _grid(torch.tensor([[1.0, 0, 0]]), 16)
    centres = torch.cat([_windows(detail, still), _windows(detail.flip(3), still)], 1)
    shifts = 0.06 * torch.arange(-3, 4)
    moves = torch.cartesian_prod(torch.tensor([0.88, 0.94, 1, 1.06, 1.13]), shifts, shifts)
    points = _grid(moves, 16)
    shifted = (each for block in detail.split(16) for each in _windows(block, points))
    firsts, new, count = [0], torch.zeros(len(maps), dtype=torch.long), 1
    bank = outlines.clone()

    def original(image: int, windows: torch.Tensor) -> int:
        near = new[(bank[:count] @ outlines[image]).topk(min(_CANDIDATES, count)).indices]
        if detail[image].abs().max() < 0.5:  # a blank image has nothing to correlate
            alike = near[(small[near] - small[image]).abs().amax((1, 2, 3)) <= 1]
            return int(alike[0]) if len(alike) else image
        matches, how = (centres[near] @ windows.T).flatten(1).max(1)
        for row in matches.argsort(descending=True, stable=True)[:3].tolist():
            if matches[row] < SAME_LAYOUT:
                break
            mirrored, move = divmod(int(how[row]), len(moves))
            other = maps[near[row]].flip(2) if mirrored else maps[near[row]]
            if _texture_match(maps[image], other, moves[move]) >= SAME_TEXTURE:
                return int(near[row])
        return image

    for image, windows in itertools.islice(enumerate(shifted), 1, None):
        firsts.append(original(image, windows))
        if firsts[image] == image:
            new[count], bank[count] = image, outlines[image]
            count += 1
    return tuple(firsts)


def near_copy_groups(fingerprints: tuple[Fingerprint, ...]) -> tuple[int, ...]:
    """For each image, a number that it shares with its near-copies, and with theirs.

    `near_copies` cuts a run of frames into pieces, whose ends still show one picture. A second
    pass starts from those ends, and joins the pieces.
    """
    firsts, count = near_copies(fingerprints), len(fingerprints)
    if len(set(firsts)) == count:
        return firsts
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    order = sorted(range(count), key=lambda image: (firsts[image] == image, -image))
    again = near_copies(tuple(fingerprints[image] for image in order))
    links = [*range(count), *order], [*firsts, *(order[place] for place in again)]
    graph = coo_array((np.ones(2 * count), links), shape=(count, count))
    return tuple(connected_components(graph, directed=False)[1].tolist())


def _blurred(maps: torch.Tensor, side: int) -> torch.Tensor:
    return torch.nn.functional.avg_pool2d(maps, side, 1, side // 2, count_include_pad=False)


def _texture(thumbnail: torch.Tensor) -> torch.Tensor:
    """Fine detail at an even contrast, so that a few strong edges count no more than the rest."""
    detail = thumbnail.float()[None] - _blurred(thumbnail.float()[None], 3)
    for axis in (2, 3):  # straight lines right across are the layout of a part, not of one picture
        detail -= detail.median(axis, keepdim=True).values
    return detail / (_blurred(detail.square(), 3).sqrt() + 1)


def _texture_match(moved: torch.Tensor, still: torch.Tensor, move: torch.Tensor) -> float:
    """The best correlation of two thumbnails' textures, within half a step of a rough alignment."""
    texture = _texture(moved)
    target = _windows(_texture(still), _grid(torch.tensor([[1.0, 0, 0]]), 48))[0, 0]
    nudges = torch.cartesian_prod(*[torch.tensor([0.0, -1, 1])] * 3)
    for step in (0.025, 0.012, 0.006):
        tried = move + step * nudges
        match, best = (_windows(texture, _grid(tried, 48))[0] @ target).max(0)
        move = tried[best]
    return float(match)


def _grid(moves: torch.Tensor, side: int) -> torch.Tensor:
    """The points of a square window on the middle of a thumbnail, for each zoom, y and x."""
    theta = torch.cat([0.75 * moves[:, :1, None] * torch.eye(2), moves[:, [2, 1], None]], 2)
    points = torch.nn.functional.affine_grid(
        theta, [len(theta), 1, side, side], align_corners=False
    )
    return points.flatten(1, 2)[None]


def _windows(images: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """`(B, 1, H, W) -> (B, windows, points)`, each centred and of length 1."""
    # As channels of one image, they share the work of placing the points.
    values = torch.nn.functional.grid_sample(images.transpose(0, 1), points, align_corners=False)[0]
    values -= values.mean(2, keepdim=True)
    return values.div_(values.norm(dim=2, keepdim=True).clamp_min(1e-12))
