"""One check a file: its options, what it records, and how it judges. See `base.Check`."""
