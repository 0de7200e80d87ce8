"""The work of each command but `run` and `record`. All of them use the one runner."""
