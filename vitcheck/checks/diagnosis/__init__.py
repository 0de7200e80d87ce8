"""Why a golden check failed: its input, the canary, and the layer where the change begins."""
