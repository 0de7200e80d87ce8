"""The base classes of checks: any check, a golden check, and a ratchet."""
