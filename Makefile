PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python .venv --constraints constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install demo test conformance cluster-test install-test lint bench bench-check constraints

install: .venv/installed
	@$(BIN)/python -m compileall -q src

demo: install
	$(BIN)/episodio demo

test: install .venv/developing
	$(BIN)/python tests/oracles/install.py tfds
	$(PYTEST) -m "not conformance and not cluster and not install"

conformance: install .venv/developing
	$(BIN)/python tests/oracles/install.py
	$(PYTEST) -m conformance

cluster-test: install .venv/developing
	$(INSTALL) --editable '.[ray]'
	$(BIN)/pytest -m cluster

install-test: .venv/developing
	$(BIN)/pytest -m install

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ORIGINALS=FOLDER also races the five scripts that the drop-ins replace.
bench bench-check: install .venv/developing
	$(BIN)/python -m benchmark $(if $(filter bench-check,$@),--check) $(if $(ORIGINALS),--originals $(ORIGINALS))

# Pins the newest versions that pyproject.toml allows.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev --no-header --no-annotate \
		pyproject.toml --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/developing: .venv/installed
	$(INSTALL) --editable '.[codecs,hdf5,s3]' --group dev
	@touch $@
