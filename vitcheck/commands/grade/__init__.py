"""`grade`, `compare` and `sweep`: three ways to build a suite, and one scorecard of its results."""
