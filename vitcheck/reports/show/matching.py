"""PCA maps in matching colours, for models that crop different regions of one image."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vitcheck.reports import colours
from vitcheck.reports.colours import Grid, Rgb
from vitcheck.show_results import Sight

Region = tuple[float, float]
_POINTS = 64  # a side; the places at which two maps are compared


def maps(sights: Sequence[Sight]) -> list[Rgb | None]:
    """Each model's map, a pixel for each patch, in the colours of the first that has a map."""
    return align([colours.components(s.panel) for s in sights], [s.region for s in sights])


def align(grids: Sequence[Grid | None], regions: Sequence[Region]) -> list[Rgb | None]:
    """As `colours.align`, but each fit uses only the part of the image that both models saw."""
    pairs = list(zip(grids, regions, strict=True))
    lead, seen = next(((g, r) for g, r in pairs if g is not None and np.ptp(g)), (None, (1.0, 1.0)))
    target = np.full((1, 1, 3), 0.5) if lead is None else colours.stretch(lead)

    def coloured(grid: Grid, region: Region) -> Rgb:
        fitted = target if grid is lead else _fit(grid, region, target, seen)
        rgb: Rgb = np.rint(fitted.clip(0, 1) * 255).astype(np.uint8)
        return rgb

    return [None if grid is None else coloured(grid, region) for grid, region in pairs]


def _fit(grid: Grid, region: Region, target: Grid, seen: Region) -> Grid:
    shared = min(region[0], seen[0]), min(region[1], seen[1])
    leading = grid[..., : colours.FITTED_COMPONENTS]
    design = np.concatenate([leading, np.ones((*grid.shape[:2], 1))], axis=2)
    weights = np.linalg.lstsq(_sample(design, region, shared), _sample(target, seen, shared))[0]
    fitted: Grid = design @ weights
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
