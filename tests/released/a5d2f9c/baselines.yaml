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
