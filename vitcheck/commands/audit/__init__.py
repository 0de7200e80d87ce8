"""Mutation testing for a suite: plant faults and harmless changes, and see what its checks say."""

from vitcheck.commands.audit.command import audit

__all__ = ["audit"]
