"""A PCA map as a golden stores it."""

from __future__ import annotations

from collections.abc import Mapping

from vitcheck.lazy import torch
from vitcheck.metrics import pca


def capture(patches: torch.Tensor) -> dict[str, torch.Tensor]:
    basis = pca.fit(patches)
    drawn = pca.draw(patches, basis).half()
    return {
        "mean": basis.mean,
        "axes": basis.axes.half(),
        "low": basis.low,
        "span": basis.span,
        "map": drawn,
    }


def redraw(patches: torch.Tensor, stored: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """New features in the golden's basis. A fresh PCA could flip or swap its components."""
    return pca.draw(
        patches, pca.PcaBasis(stored["mean"], stored["axes"].float(), stored["low"], stored["span"])
    )
