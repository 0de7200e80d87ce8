"""Copies among the images of a check over all images, which must count once."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.checks.diagnosis import inputs
from vitcheck.core.spec import Probe
from vitcheck.data import probes
from vitcheck.data.images import Pixels


class CopyFilter:
    """Identical files are known at once, and identical pixels as the images are decoded."""

    def __init__(self, given: Sequence[Probe]) -> None:
        self.originals = probes.copies(given)
        """For each copy's id, the id of the image that counts."""
        self._first: dict[str, Probe] = {}

    def keeps(self, probe: Probe, pixels: Pixels) -> bool:
        if probe.id in self.originals:
            return False
        first = self._first.setdefault(digest := inputs.digest(pixels), probe)
        if probe.mask and not first.mask:  # leaving it out would lose the mask's scores
            self._first[digest] = probe
        elif first is not probe:
            self.originals[probe.id] = first.id
        return probe.id not in self.originals
