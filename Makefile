# Each target sets up what it needs in .venv, with the versions pinned in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# Tests run side by side, so threads within each would only wait for one another.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

# The tests start many processes, and each would otherwise compile torch afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-postgres test-lite lint clean

demo: $(VENV)/.app
	$(BIN)/calibrant demo $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) $(ARGS)

# The service's tests again, on a PostgreSQL that they start, less those about request bodies.
test-postgres: $(VENV)/.dev
	$(PYTEST) --database postgresql -m service -k 'not inference_protocol and not test_limits' \
		tests/service tests/storage tests/faults $(ARGS)

# calibrant-lite's tests, in an environment with the lowest versions that it allows.
test-lite: .venv-lite/.lowest
	.venv-lite/bin/python -m pip install --quiet --no-deps --force-reinstall packaging/lite
	OMP_NUM_THREADS=1 .venv-lite/bin/python -m pytest tests/library $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

clean:
	rm -rf $(VENV) .venv-lite dist .*_cache .hypothesis

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.app: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Calibrant in $(VENV). The first time takes a few minutes."
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Calibrant and its test tools in $(VENV). The first time takes a few minutes."
	$(INSTALL) '.[dev]' --no-compile
	@touch $@ $(VENV)/.app

.venv-lite/.lowest: packaging/lite/pyproject.toml
	$(PYTHON) -m venv --clear .venv-lite
	.venv-lite/bin/python -m pip install --quiet --no-compile pandas pytest pytest-timeout \
		$$(grep -o '[a-z-]*>=[0-9.]*' $< | grep -v '^>\|^hatchling' | sed 's/>=/==/')
	@touch $@
