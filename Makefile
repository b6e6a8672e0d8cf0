# Each target sets up what it needs. `make test ARGS="-k install"` passes options to pytest.

VENV ?= .venv
BIN := $(VENV)/bin
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)

.PHONY: demo test test-short benchmark lint format

demo: $(VENV)/installed
	@$(BIN)/pg-bayes demo $(ARGS)

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile $(ARGS)

# What is most likely to differ between versions of PostgreSQL. conda-forge's 16 has no ICU.
SHORT := $(patsubst %,tests/test_%.py,module planner approximate changes functions recovery_conflicts)
LEFT_OUT := random_queries or results_are_the_same or a_scan_has or a_collation
test-short:
	$(MAKE) test ARGS="$(SHORT) -k 'not ($(LEFT_OUT))' $(ARGS)"

# SHARED is the folder with the benchmarks' data/ and workloads/.
SHARED ?= ../shared
benchmark: $(VENV)/installed-benchmarks
	$(BIN)/python -m benchmarks $(SHARED) $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Debian's Python may lack ensurepip, and then a pip from outside can fill the environment.
$(BIN)/pip:
	$(if $(PYTHON),,$(error pg_bayes needs Python 3.11 or later; name one with PYTHON=...))
	$(PYTHON) -m venv $(VENV) || $(PYTHON) -m pip --python $(BIN)/python install --quiet pip

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/installed

$(VENV)/installed-benchmarks: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[benchmarks]'
	@touch $@ $(VENV)/installed
