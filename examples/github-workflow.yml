# Copy this to .github/workflows/vitcheck.yml. docs/ci.md says more.
name: vitcheck

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  # vitcheck is not on PyPI. Give a git URL with a commit, and the extras that your models need.
  VITCHECK: vitcheck[ultralytics,onnx,timm] @ git+https://github.com/OWNER/vitcheck@COMMIT
  HF_HOME: ${{ github.workspace }}/.cache/huggingface
  TORCH_HOME: ${{ github.workspace }}/.cache/torch
  LIGHTLY_TRAIN_CACHE_DIR: ${{ github.workspace }}/.cache/lightly-train

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      # Here, fetch any weights and images that the suites name and git does not hold.
      # The original of a `reduced` or `quantized` export must be among them.

      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install vitcheck
        # The CPU wheels spare a runner with no GPU the download of CUDA's libraries.
        run: |
          pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
          pip install "$VITCHECK"

      - name: Restore model weights
        id: weights
        uses: actions/cache/restore@v4
        with:
          path: .cache
          key: vitcheck-weights-${{ hashFiles('suites/*.yaml') }}
          restore-keys: vitcheck-weights-

      - name: Check the models
        id: vitcheck
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # for gated models only
        run: |
          status=0
          vitcheck run suites/*.yaml \
            --html reports/report.html --markdown reports/summary.md \
            --junit reports/junit.xml --json reports/results.json || status=$?
          echo "status=$status" >> "$GITHUB_OUTPUT"
          exit "$status"

      - name: Save model weights
        # After a failed check too, but not after status 2, when a download may have failed.
        if: >-
          !cancelled() && steps.weights.outputs.cache-hit != 'true'
          && contains(fromJSON('["0", "1"]'), steps.vitcheck.outputs.status)
        uses: actions/cache/save@v4
        with:
          path: .cache
          key: ${{ steps.weights.outputs.cache-primary-key }}

      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('reports/summary.md') != '' }}
        run: cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"

      - name: Upload the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: vitcheck-reports
          path: reports/
