# Any Python 3 can install uv. uv then finds or downloads the version in .python-version.
PYTHON ?= python3
# Optional dependencies for `make run`, such as EXTRAS=login,cluster.
EXTRAS ?=
TEST_PROCESSES ?= 2

UV := build/uv/bin/uv
BIN := .venv/bin
VENV := .venv/created
RUNTIME := .venv/installed-runtime$(EXTRAS)
DEV := .venv/installed-dev
NAMESPACE := build/typecheck/slatelab

# Python compiles the modules that are used to bytecode once. Compiling every installed one would take four times as long.
export PYTHONDONTWRITEBYTECODE :=

.PHONY: run install test lint types layers pytest test-long bench docs

run: install
	@exec $(BIN)/slatelab

install: $(RUNTIME)
	@$(BIN)/python -m slatelab.cli.precompile

# mypy takes a minute on one core, so it runs beside pytest, in the time that tests spend waiting for other processes.
test: lint layers
	@$(MAKE) --no-print-directory -j 2 types pytest MYPY_PREFIX=nice

pytest: $(DEV)
	$(BIN)/python -m slatelab.cli.precompile
	$(BIN)/pytest -n $(TEST_PROCESSES) --dist loadgroup --no-loadscope-reorder

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: $(DEV) $(NAMESPACE)
	$(MYPY_PREFIX) $(BIN)/mypy

layers: $(DEV) $(NAMESPACE)
	PYTHONPATH=build/typecheck $(BIN)/lint-imports --no-cache

# Static checkers cannot follow the editable install, so they read the four packages through symlinks.
$(NAMESPACE):
	@mkdir -p $@
	@for part in cli dashboard engine scenarios; do ln -sfn ../../../$$part $@/$$part; done

test-long: $(DEV)
	$(BIN)/pytest -m long

bench: $(DEV)
	$(BIN)/python benchmarks/targets.py

docs: $(DEV)
	$(BIN)/python -m slatelab.cli.reference > docs/settings.md

# This runs outside the checkout, where pyenv would read .python-version and fail without that version.
# Some systems have the venv module but no pip, and others the reverse.
$(UV):
	cd / && { $(PYTHON) -m venv --clear "$(CURDIR)/build/uv" && "$(CURDIR)/build/uv/bin/python" -m pip install --quiet uv \
	  || $(PYTHON) -m pip install --quiet --upgrade --ignore-requires-python --target "$(CURDIR)/build/uv" uv; }

$(VENV): .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	@touch $@

$(RUNTIME): pyproject.toml $(VENV) | $(UV)
	$(UV) pip install --quiet --python .venv --editable ".$(if $(EXTRAS),[$(EXTRAS)])"
	@$(BIN)/python -c "import ray, slatelab.dashboard.server, slatelab.dashboard.components.study_page"  # For bytecode.
	@touch $@

$(DEV): pyproject.toml requirements.txt $(VENV) | $(UV)
	$(UV) pip install --quiet --python .venv --requirements requirements.txt
	@touch $@
