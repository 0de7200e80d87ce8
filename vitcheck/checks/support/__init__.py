"""Statistics and pictures that checks build on."""
