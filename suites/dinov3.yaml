# Validates a freshly distilled student, lightly-train's published DINO models, and a baseline.
#
#   python examples/distill.py PHOTOS --student dinov3/vits16 --out out/dinov3     makes its student
#   vitcheck run suites/dinov3.yaml --checkpoint student=PATH     judges your own
#
# STUDENT_ARCH names your student's architecture, and STUDENT_IMAGES a folder of 48 or more
# photos that it was not trained on.
images:
  - sample:astronaut
  - sample:camera
  - sample:chelsea
  - sample:coffee
  - sample:hubble_deep_field
  - sample:rocket

checks:
  pca: {}
  features: {}
  health: {}

models:
  # From the hub, with committed goldens, so that the suite always checks something real.
  baseline:
    source: hf:facebook/dinov2-small
    revision: ed25f3a31f01632728cabb09d1542f84ab7b0056

  student:
    source: lightly:${STUDENT_ARCH:-dinov3/vits16}
    checkpoint: ../out/dinov3/run
    optional: true
    checks:
      pca: false # new weights differ from every golden
      features: false
      teacher: {model: baseline}
      quality:
        images: ${STUDENT_IMAGES:-../out/dinov3/holdout}

  # These download from their publishers. They get a verdict on the first run, and goldens
  # with one `vitcheck record`.
  dinov3-vitb16:
    source: lightly:dinov3/vitb16
    optional: true
  dinov3-vits16:
    source: lightly:dinov3/vits16
    optional: true
    checks: &taught
      teacher: {model: dinov3-vitb16}
  dinov3-vitt16:
    source: lightly:dinov3/vitt16
    optional: true
    checks: *taught
  dinov3-vitt16plus:
    source: lightly:dinov3/vitt16plus
    optional: true
    checks: *taught
  dinov3-vitb16-eupe:
    source: lightly:dinov3/vitb16-eupe
    optional: true
  dinov2-vitb14:
    source: lightly:dinov2/vitb14
    optional: true
