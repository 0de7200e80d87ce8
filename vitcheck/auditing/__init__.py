"""Mutation testing for a suite: plant faults and harmless changes, and see what its checks say."""

from vitcheck.auditing.session import audit

__all__ = ["audit"]
