"""The golden store: one folder a model, with a JSON manifest and content-named files."""

from vitcheck.golden.manifest import ALL_IMAGES, GoldenEntry, Manifest, RecordingConditions
from vitcheck.golden.store import Arrays, GoldenStore

__all__ = ["ALL_IMAGES", "Arrays", "GoldenEntry", "GoldenStore", "Manifest", "RecordingConditions"]
