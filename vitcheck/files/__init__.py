"""Files on disk: their names, writing them whole, and temporary folders."""
