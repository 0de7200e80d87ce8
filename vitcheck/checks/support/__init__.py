"""What several checks share: the golden and ratchet life cycles, diagnosis, and pictures."""
