PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs examples recordings keywords benchmark test-arm test-windows

demo: .venv/installed
	$(BIN)/densefit train digits

# With worksteal, a file's tests stay in one process and share their models, and no process idles.
test: .venv/installed-test
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The site is then in build/site. A broken link is an error.
docs: .venv/installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

examples: .venv/installed-test
	$(BIN)/python tools/examples.py

recordings: .venv/installed-test
	$(BIN)/python tools/recordings.py

keywords: .venv/installed
	$(BIN)/python tools/write_keywords.py

benchmark: .venv/installed-benchmark
	$(BIN)/python -m benchmarks

test-arm test-windows: test-%:
	.ci/check-platform $*

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
