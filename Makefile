PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile -c constraints.txt

# Modules are compiled as they are first used. Without that cache, every test's process is slow.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart install test test-slow damage label-studio lint format reference check-install

quickstart: $(VENV)/.classic
	$(BIN)/bert-flax quickstart

install: $(VENV)/.core

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow'

test-slow: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

damage: $(VENV)/.dev
	$(BIN)/pytest tests/test_damage.py --all-damage

label-studio: $(VENV)/.dev $(VENV)/label-studio/bin/label-studio
	unshare --map-root-user --net $(BIN)/python tests/label_studio_round.py $(VENV)/label-studio/bin/label-studio

# Its pins clash with ours, so it has an environment of its own.
$(VENV)/label-studio/bin/label-studio:
	$(PYTHON) -m venv $(VENV)/label-studio
	$(VENV)/label-studio/bin/pip install --quiet label-studio==1.23.2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

reference: $(VENV)/.core
	$(BIN)/python scripts/config_reference.py > docs/config-keys.md
	$(BIN)/python scripts/config_schema.py > docs/config.schema.json

check-install: $(VENV)/.dev
	scripts/check_install.sh $(BIN)/python

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "bert-flax needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: setup.cfg constraints.txt | $(BIN)/python
	$(PIP) -e .
	@touch $@

$(VENV)/.classic: setup.cfg constraints.txt | $(BIN)/python
	$(PIP) -e '.[classic,serve]'
	@touch $@ $(VENV)/.core

$(VENV)/.dev: setup.cfg constraints.txt | $(BIN)/python
	$(PIP) -e '.[classic,serve,dev]'
	$(PIP) -e '.[tpu]' 2>/dev/null || echo "The TPU compiler could not be installed, so its tests will be skipped."
	@touch $@ $(VENV)/.core $(VENV)/.classic
