# Written by `vitcheck grade`. `vitcheck run` on this file gives the same verdict.
name: grade
images: val
checks:
  health: {}
  teacher:
    model: teacher
  knn:
    folder: val
    train: train
    min_retention: 0.4
  linear:
    folder: val
    train: train
    min_accuracy: 0
models:
  teacher:
    source: python:model.py:build
    reference: true
  student:
    source: python:model.py:build
    checkpoint: step-3.safetensors
size: '24'
