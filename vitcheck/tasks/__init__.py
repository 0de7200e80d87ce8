"""Tasks: checks that score a model over all their images. Each file is one, under its name."""
