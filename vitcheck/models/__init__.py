"""From a suite's model to one that runs: its source, checkpoint and preprocessing."""
