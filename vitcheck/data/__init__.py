"""Finding images, decoding them, their labels, and batching them for a model."""
