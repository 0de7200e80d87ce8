"""The one scale of every difference map, so that any two maps can be compared."""

# fp32 rounding stays below the lowest value, and so stays black.
LOWEST, HIGHEST = 1e-4, 1.0
COLOURS = ((0, 0, 0), (60, 20, 120), (160, 40, 115), (240, 110, 45), (255, 240, 120))
"""One for each power of ten from `LOWEST` to `HIGHEST`."""
