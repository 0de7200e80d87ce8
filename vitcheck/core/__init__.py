"""What every layer shares: the suite's values, options, outputs, registries, devices and files."""
