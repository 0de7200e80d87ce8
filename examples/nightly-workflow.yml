# Copy to .github/workflows/. Each night it fetches the latest checkpoint, holds it to the
# baseline, posts the scorecard, and commits the baseline and the history.
#
# It expects a suite from `vitcheck init SOURCE --teacher SOURCE --images FOLDER`, with its first
# baseline recorded, and the repository secret CHECKPOINT_URL. Actions would print a variable.
name: nightly checkpoint
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: write
concurrency: nightly-checkpoint

env:
  # vitcheck is not on PyPI. Give a git URL with a commit, and the extras that your models need.
  VITCHECK: vitcheck[ultralytics,onnx,timm] @ git+https://github.com/OWNER/vitcheck@COMMIT
  SUITE: suites/student.yaml
  CHECKPOINT: student=tonight.ckpt

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/cache@v4 # the teacher's weights and its features
        with:
          path: |
            ~/.cache/huggingface
            ~/.cache/vitcheck
          key: vitcheck-${{ hashFiles('suites/*.yaml') }}
      - name: Install
        run: |
          pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
          pip install "$VITCHECK"
      - name: Fetch the checkpoint
        env:
          URL: ${{ secrets.CHECKPOINT_URL }}
        run: curl --silent --show-error --fail --location --retry 3 --output tonight.ckpt "$URL"

      - name: Gate
        run: >
          vitcheck run "$SUITE" --checkpoint "$CHECKPOINT" --strict
          --history history.jsonl --html report.html --markdown gate.md
      - name: Raise the baseline # only after a pass
        run: vitcheck record "$SUITE" --checkpoint "$CHECKPOINT"

      - name: Post the scorecard
        if: ${{ !cancelled() }}
        run: |
          vitcheck sweep "$SUITE" --checkpoints "$CHECKPOINT" --markdown scorecard.md || true
          cat gate.md scorecard.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report.html
      - name: Keep the baseline and the history
        if: ${{ !cancelled() }}
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          mkdir -p golden # a suite with fixed limits alone has none
          git add golden history.jsonl
          git diff --cached --quiet || git commit --message "Record tonight's checkpoint"
          git pull --rebase
          git push
