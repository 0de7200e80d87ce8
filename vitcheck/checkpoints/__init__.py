"""Puts a user's checkpoint into a module: strictly, and without running anything in the file."""

from vitcheck.checkpoints.load import Loaded, load_into

__all__ = ["Loaded", "load_into"]
