PYTHON ?= python3
SWEEP ?= table2
BIN = .venv/bin
INSTALL = $(BIN)/pip install --quiet $(PIP_OPTIONS)
PYTEST = $(BIN)/pytest --numprocesses 2

.PHONY: run test test-slow test-all check docs

run: .venv/.installed
	$(BIN)/trustlab run $(SWEEP)

test: .venv/.installed-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/.installed-dev
	$(PYTEST) -m slow

test-all: .venv/.installed-dev
	$(PYTEST)

check: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-dev
	$(BIN)/python docs/generate.py
	$(BIN)/mkdocs build --strict

# torch goes first and alone, so that an index or a wheel folder with a CPU build decides which one is used.
define install
	$(PYTHON) -m venv .venv
	$(INSTALL) torch==2.13.0
	$(INSTALL) --constraint constraints.txt --editable "$(1)"
endef

.venv/.installed: pyproject.toml constraints.txt
	$(call install,.)
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt tests/quick_start.pth
	$(call install,.[dev])
	cp tests/quick_start.pth "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"
	touch .venv/.installed $@
