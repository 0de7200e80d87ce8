PYTHON ?= python3
BIN := .venv/bin

# Byte-compiling all of torch and its kin takes minutes, so a module is compiled at first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo gpu test test-lowest lint setup

demo: setup
	$(BIN)/vitcheck run suites/quickstart.yaml
	$(BIN)/vitcheck grade timm:resnet18.a1_in1k --teacher hf:facebook/dinov2-small
	rm -rf build/demo
	$(BIN)/python examples/shapes.py build/demo
	@echo "The last of these exports is broken, and must fail:"
	cd build/demo; ../../$(BIN)/vitcheck compare best.pt best.onnx naive_int8.onnx --images data.yaml --html report.html; test $$? = 1

# Two workers of one thread each fit a two-core runner. A file stays on one worker, which
# then builds its fixtures once.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

# It installs nothing, so that it runs on a GPU machine with no network.
gpu:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) benchmarks/gpu.py

# The same tests, with each dependency at the last patch release of its lower bound.
LOWEST ?= build/lowest
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	sed -n '/^dependencies/,/^]/s/^ *"\([a-z0-9.-]*\)>=\([0-9.]*\).*/\1==\2.*/p' pyproject.toml \
		> $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --no-compile -c $(LOWEST)/constraints.txt --editable ".[dev]"
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest -n 2 --dist loadfile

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
