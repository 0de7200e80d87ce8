"""The scorecard of `grade`, `compare` and `sweep`, in each format."""
