"""The golden store: one folder a model, with a JSON manifest and content-named files."""

from vitcheck.golden.manifest import ALL_IMAGES, Entry, Manifest, Origin
from vitcheck.golden.store import Arrays, Goldens

__all__ = ["ALL_IMAGES", "Arrays", "Entry", "Goldens", "Manifest", "Origin"]
