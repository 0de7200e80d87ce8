"""Model sources. Each is a module with `load(spec) -> Network`, and perhaps `names()`."""
