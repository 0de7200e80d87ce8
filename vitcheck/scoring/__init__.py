"""Scores, the card that holds a model's, and the one rule for better, best and the verdict."""
