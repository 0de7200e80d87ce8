name: baselines
golden: baselines
size: 24
images: val
checks: {}
models:
  teacher:
    source: python:model.py:build
    preprocess: {fit: squash}
    reference: true
  student:
    source: python:model.py:build
    preprocess: {fit: squash}
    checks:
      quality: {teacher: teacher}
      knn: {folder: val, k: 3}
      linear: {folder: val, train: train, teacher: teacher}
      segmentation: {folder: pasted, teacher: teacher}
  second:
    source: python:model.py:build
    preprocess: {fit: squash}
    images: val/chelsea/0.png
    checks:
      knn: {folder: val, train: train, k: 3}
      pca: {basis: aligned}
