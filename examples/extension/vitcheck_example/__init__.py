"""A check and a model source for vitcheck, from another package."""
