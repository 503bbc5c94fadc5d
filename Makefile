PYTHON ?= python3
VENV ?= .venv
TESTS ?= -m "not slow"
BIN := $(VENV)/bin
# Installing compiles the kernels, so an edit to one installs again.
INSTALLED_FROM := pyproject.toml hatch_build.py $(wildcard src/mixlake/kernels/*.p[xy][dx])

# The tests start many processes, and each would otherwise compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint install

demo: $(VENV)/.installed
	$(BIN)/mixlake demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal $(TESTS)

test-all:
	$(MAKE) test TESTS=

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed-dev

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(INSTALLED_FROM) | $(BIN)/pip
	@echo "Installing mixlake and its dependencies into $(VENV). This takes a minute or two, once."
	$(BIN)/pip install --quiet -e .
	@touch $@

$(VENV)/.installed-dev: $(INSTALLED_FROM) | $(BIN)/pip
	@echo "Installing mixlake and the test tools into $(VENV). This takes a few minutes, once."
	$(BIN)/pip install --quiet -e ".[dev]"
	@touch $@ $(VENV)/.installed
