PYTHON ?= python3
VENV ?= .venv
# One more than the cores, because many tests wait for a process or a browser.
WORKER_COUNT ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

# The tests start hundreds of processes, and each would compile all the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test pytest lint lint-pages bench

run: $(VENV)/installed
	$(BIN)/feedmesh sim run

test: lint pytest

pytest: $(VENV)/installed-dev
	$(BIN)/pytest --quiet --numprocesses=$(WORKER_COUNT) --dist=worksteal

lint: $(VENV)/installed-dev lint-pages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pages need no build step. npm is only for checking them.
ifneq ($(shell command -v npm)$(CI),)
lint-pages: node_modules/installed
	npm run --silent check
else
lint-pages:
	@echo "The pages' JavaScript was not checked: npm is not installed."
endif

node_modules/installed: package.json
	npm install --silent
	touch $@

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/installed
