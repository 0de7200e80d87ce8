"""Finding images, decoding them, their labels, and batching them for a model."""

SAMPLE_SIZE = 2000
"""The images that `grade` takes from a larger split. An accuracy is then known to 2 points."""
