# Two models from the hub, on six photos that scikit-image ships (credits: README.md).
# With no `checks:`, each model gets health and every golden check that it supports.
images:
  - sample:astronaut
  - sample:camera
  - sample:chelsea
  - sample:coffee
  - sample:hubble_deep_field
  - sample:rocket

models:
  dinov2-small:
    source: hf:facebook/dinov2-small
    revision: ed25f3a31f01632728cabb09d1542f84ab7b0056
  vit-base:
    source: hf:google/vit-base-patch16-224
    revision: 3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3
