PYTHON ?= python3
BIN := .venv/bin

# Byte-compiling all of torch and its kin takes minutes, so a module is compiled at first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint setup

demo: setup
	$(BIN)/vitcheck run suites/quickstart.yaml

# Two workers of one thread each fit a two-core runner. A file stays on one worker, which
# then builds its fixtures once.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict vitcheck
	$(BIN)/lint-imports

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@
