"""A check, a task and a model source for vitcheck, from another package."""
