"""One library a module, named as its prefix, with `load(spec) -> Network` and perhaps `names()`."""
