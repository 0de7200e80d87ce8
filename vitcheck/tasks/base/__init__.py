"""The base classes of tasks: any task, one on labels, and one on image classes."""
