name: goldens
golden: goldens
size: 24
images: val/chelsea/0.png
checks: [topk, pca, features]
models:
  student:
    source: python:model.py:build
    preprocess: {fit: squash}
