PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Compiling every module, used or not, would be half the time of an install.
INSTALL = install --quiet --no-compile

.PHONY: demo test test-slow test-installs lint parity peers

demo: $(VENV)/installed
	$(BIN)/dvcos train demo --out demo-model
	@echo
	@echo "That sorted the docstrings of Python's standard library by subject. Next:"
	@echo "  IMDB (84 MB to download):  $(BIN)/dvcos train imdb --out model"
	@echo "  Your own text,label CSV:   $(BIN)/dvcos train train.csv --test test.csv --out model"

test: $(VENV)/installed-test
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m 'not slow'

# The experiments' scripts are among these, and some of them run the peers.
test-slow: $(VENV)/installed-test $(VENV)/installed-peers
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m slow

# Needs micromamba, which fetches the other Pythons.
test-installs:
	.ci/installs

lint: $(VENV)/installed-lint $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Downloads torch and 6 GB of models. transformers needs an older tokenizers than a plain install
# takes, so this has an environment of its own.
parity: $(VENV)-parity/installed
	$(VENV)-parity/bin/python -m pytest --numprocesses 2 --dist worksteal parity
	$(VENV)-parity/bin/python -m pytest tests/experiments/test_scripts.py -k torch

$(VENV)-parity/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)-parity
	$(VENV)-parity/bin/python -m pip $(INSTALL) --editable '.[test,parity]'
	touch $@

peers: $(VENV)/installed-peers

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip $(INSTALL) --editable .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip $(INSTALL) --editable '.[$*]'
	touch $@
