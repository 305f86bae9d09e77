PYTHON ?= python3
BIN := .venv/bin
PACS ?= $(CAS_TEST_PACS)
GPU_PYTHON ?= 3.12

.PHONY: run test lint acceptance gpu-bundle browser

run: .venv/installed
	$(BIN)/cas app

# One thread a process: the tests' networks are tiny, and their processes run side by side.
test: browser
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --durations 15

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# PACS runs (set CAS_TEST_PACS), the full demo, clean installs, the lowest versions and 50 killed runs.
acceptance: browser
	$(BIN)/pytest -m acceptance -rP --durations 0

# For a GPU machine with no network. PACS is its folder, GPU_PYTHON its Python, and MEGABYTES
# the bundle's limit, by default what the checkout leaves of 64 MiB.
gpu-bundle: .venv/installed
	$(BIN)/python -m experiments.bundle "$(PACS)" --python $(GPU_PYTHON) $(MEGABYTES:%=--megabytes %)

browser: .venv/installed-dev
	command -v chromium || $(BIN)/playwright install chromium

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(PIP_FLAGS) -e .
	$(BIN)/python -m compileall -q cas_core pages
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(PIP_FLAGS) -e '.[dev]'
	$(BIN)/python -m compileall -q cas_core pages
	touch $@ .venv/installed
