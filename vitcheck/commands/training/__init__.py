"""Following a model through training: `Evaluator`, and `sweep --watch` on top of it."""
