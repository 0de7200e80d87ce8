# Never record this again: it stands for the baselines that users have committed.
name: format1-ratchets
golden: golden-ratchets
size: 32
images: tiles/*/*.png  # cut from scikit-image's chelsea and coffee (CC0)
checks: {}
models:
  teacher:
    source: python:model.py:build
    preprocess: {fit: squash}
    reference: true
  frozen:
    source: python:model.py:build
    args:
      scale: ${FROZEN_SCALE:-1.0}
    preprocess: {fit: squash}
    checks:
      quality: {teacher: teacher}
      knn: {folder: tiles, k: 3}
