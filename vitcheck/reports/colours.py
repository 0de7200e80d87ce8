"""PCA maps whose colours match from one model to the next.

A principal component's sign and order are arbitrary, so two models that see the same parts
would get unrelated colours. The first model sets the colours, and the others are fitted to it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vitcheck.colours import alignment
from vitcheck.results import Panel

Grid = NDArray[np.float64]
Rgb = NDArray[np.uint8]
Region = tuple[float, float]

_WHOLE = (1.0, 1.0)
_POINTS = 64  # a side; the places at which two maps are compared


def components(panel: Panel) -> Grid | None:
    """A panel's patches as `(rows, columns, k)`, in feature units; None if it has no grid."""
    if not (panel.rows and panel.columns and panel.scales):
        return None
    stored = np.frombuffer(panel.components, np.int8).reshape(panel.rows, panel.columns, -1)
    grid: Grid = stored * np.nan_to_num(np.array(panel.scales), posinf=0, neginf=0)
    return grid


def stretch(grid: Grid) -> Grid:
    """`(h, w, k) -> (h, w, 3)`: three leading channels, 1st to 99th percentile as 0 to 1."""
    leading = np.pad(grid[..., :3], ((0, 0), (0, 0), (0, max(3 - grid.shape[2], 0))))
    low, high = np.percentile(leading, (1, 99), axis=(0, 1))
    flat = high <= low
    scaled: Grid = np.where(flat, 0.5, (leading - low) / np.where(flat, 1, high - low))
    return scaled.clip(0, 1)


def align(grids: Sequence[Grid | None], regions: Sequence[Region] = ()) -> list[Rgb | None]:
    """Each `(h, w, k)` grid of principal components as `(h, w, 3)`, in the first one's colours.

    Models may crop different `regions`, so each fit uses the part of the image that both saw.
    A grid with no variation, as from a collapsed model, cannot set the colours.
    """
    pairs = list(zip(grids, regions or [_WHOLE] * len(grids), strict=True))
    lead, seen = next(((g, r) for g, r in pairs if g is not None and np.ptp(g)), (None, _WHOLE))
    target = np.full((1, 1, 3), 0.5) if lead is None else stretch(lead)
    return [
        None
        if grid is None
        else _to_bytes(target if grid is lead else _fit(grid, region, target, seen))
        for grid, region in pairs
    ]


def _fit(grid: Grid, region: Region, target: Grid, seen: Region) -> Grid:
    shared = min(region[0], seen[0]), min(region[1], seen[1])
    # With about as many components as patches, even noise would reproduce the first map.
    most = max(3, grid.shape[0] * grid.shape[1] // 6)
    leading = grid[..., : min(alignment.COMPONENTS, most)]
    known, colours = _sample(leading, region, shared), _sample(target, seen, shared)
    # Not stretched again: a model that sees little of the first one's parts should look pale.
    fitted: Grid = alignment.in_colours_of(colours, known, leading, np.linalg)
    return fitted


def _sample(grid: Grid, region: Region, shared: Region) -> Grid:
    """`(h, w, c) -> (points, c)`: the patches under an even lattice over the shared region."""
    lattice = (np.arange(_POINTS) + 0.5) / _POINTS - 0.5
    rows, columns = (
        ((lattice * part / whole + 0.5) * count).astype(int)
        for part, whole, count in zip(shared, region, grid.shape[:2], strict=True)
    )
    points: Grid = grid[rows][:, columns].reshape(-1, grid.shape[2])
    return points


def maps(panels: Sequence[Panel], *, lead: str | None = None) -> list[Rgb | None]:
    """The panels of one image as RGB maps, a pixel for each patch; None where there is no grid.

    The model called `lead` sets the colours, if it is there; else the first one does.
    """
    order = sorted(range(len(panels)), key=lambda index: panels[index].model != lead)
    aligned = align([components(panels[i]) for i in order], [panels[i].region for i in order])
    return [aligned[order.index(index)] for index in range(len(panels))]


def enlarge(rgb: Rgb, height: int, width: int) -> Rgb:
    """`(h, w, 3) -> (height, width, 3)`, bilinear."""
    return np.array(Image.fromarray(rgb).resize((width, height), Image.Resampling.BILINEAR))


def _to_bytes(colours: Grid) -> Rgb:
    return np.rint(colours * 255).astype(np.uint8)
