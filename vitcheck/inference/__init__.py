"""Where a model runs, and the forms of what it gives back."""
