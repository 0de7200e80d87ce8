"""Puts a user's checkpoint into a module: strictly, and without running anything in the file."""

from vitcheck.models.checkpoints.load import LoadedCheckpoint, MismatchError, load_into

__all__ = ["LoadedCheckpoint", "MismatchError", "load_into"]
