PYTHON ?= python3
SWEEP ?= table2
BIN = .venv/bin

.PHONY: run test test-slow check

run: .venv/.installed
	$(BIN)/trustlab run $(SWEEP)

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 -m "not slow"

test-slow: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 -m slow

check: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# torch goes first and alone, so that an index or a wheel folder with a CPU build decides which one is used.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
