"""Puts a user's checkpoint into a module: strictly, and without running anything in the file."""

from vitcheck.models.checkpoints.load import LoadedCheckpoint, load_into

__all__ = ["LoadedCheckpoint", "load_into"]
