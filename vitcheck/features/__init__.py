"""Where a model's features are held: in memory, in a temporary file, or in the cache."""
