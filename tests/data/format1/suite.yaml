# Never record this again: it stands for the goldens that users have committed.
name: format1
golden: golden
size: 32
images: cat.png  # scikit-image's chelsea (CC0), at the model's size so that no resize is involved
checks: [topk, pca, features]
models:
  frozen:
    source: python:model.py:build
    args:
      scale: ${FROZEN_SCALE:-1.0}
    preprocess: {fit: squash}
